-- Ends wrk's output with a line of p50 and p99, in microseconds, and the number of errors.

function done(summary, latency)
    local errors = 0
    for _, count in pairs(summary.errors) do
        errors = errors + count
    end
    print(latency:percentile(50), latency:percentile(99), errors)
end
