-- The ways to fan out in Lua. Most answer {"results": {SERVER: {"ok", "status", "body"}}, ...}.
--
-- They are written to be hard to beat: all that can be prepared is prepared at start-up, the
-- HTTP client reads no more than the fleet's answers need, and bodies are pasted in unchecked.

local cjson = require "cjson.safe"
local new_table = require "table.new"
local semaphore = require "ngx.semaphore"

local REQUEST = "GET /item HTTP/1.1\r\nHost: fleet\r\n\r\n"

local peers = {}
local ports, keys, subrequests = {}, {}, {}

function peers.init(first, count)
    for i = 1, count do
        ports[i] = first + i - 1
        keys[i] = (i > 1 and "," or "") .. '"127.0.0.1:' .. ports[i] .. '":'
        subrequests[i] = { "/to/" .. ports[i] }
    end
end

local function report(responses)
    local parts, succeeded = new_table(#keys * 3, 0), 0
    for i = 1, #keys do
        local response = responses[i]
        local ok = response.status == 200 and not response.truncated
        parts[i * 3 - 2] = keys[i]
        if ok then
            succeeded = succeeded + 1
            parts[i * 3 - 1] = '{"ok":true,"status":200,"body":'
            parts[i * 3] = response.body .. "}"
        else
            parts[i * 3 - 1] = '{"ok":false,"status":'
            parts[i * 3] = response.status .. "}"
        end
    end

    ngx.status = succeeded == #keys and 200 or 502
    ngx.print('{"results":{', parts, '},"succeeded":', succeeded, ',"failed":', #keys - succeeded, "}")
end

local FAILED = { status = 502 }

local function fetch(port)
    local socket = ngx.socket.tcp()
    if not socket:connect("127.0.0.1", port) then
        return FAILED
    end

    local head = socket:send(REQUEST) and socket:receiveuntil("\r\n\r\n")()
    local field = head and head:lower():find("\r\ncontent-length:", 1, true)
    local body = field and socket:receive(tonumber(head:match("%d+", field)))
    if not body then
        return FAILED
    end

    socket:setkeepalive()
    return { status = tonumber(head:sub(10, 12)), body = body }
end

local function runner(_, job)
    while job.taken < #ports do
        local i = job.taken + 1
        job.taken = i
        job.responses[i] = fetch(ports[i])
        job.pending = job.pending - 1
        if job.pending == 0 then
            job.done:post()
        end
    end
end

function peers.timers()
    local job = { taken = 0, pending = #ports, responses = new_table(#ports, 0), done = semaphore.new() }
    for _ = 1, #ports do
        assert(ngx.timer.at(0, runner, job))
    end
    assert(job.done:wait(60))
    report(job.responses)
end

function peers.threads()
    local threads, responses = new_table(#ports, 0), new_table(#ports, 0)
    for i = 1, #ports do
        threads[i] = ngx.thread.spawn(fetch, ports[i])
    end
    for i = 1, #ports do
        local ok, response = ngx.thread.wait(threads[i])
        responses[i] = ok and response or FAILED
    end
    report(responses)
end

function peers.capture()
    report({ ngx.location.capture_multi(subrequests) })
end

-- As the module does, this one keeps a server's broken JSON out of the report.
function peers.checked()
    local responses = { ngx.location.capture_multi(subrequests) }
    for i = 1, #responses do
        if cjson.decode(responses[i].body) == nil then
            responses[i] = FAILED
        end
    end
    report(responses)
end

local function by_score(a, b)
    return a.score > b.score
end

function peers.search()
    local responses, total, hits = { ngx.location.capture_multi(subrequests) }, 0, {}
    for i = 1, #responses do
        local shard = cjson.decode(responses[i].body)
        total = total + shard.total
        for _, hit in ipairs(shard.hits) do
            hits[#hits + 1] = hit
        end
    end
    table.sort(hits, by_score)
    ngx.print(cjson.encode({ total = total, hits = { unpack(hits, 1, 10) } }))
end

function peers.cart()
    local lines = cjson.decode(ngx.location.capture("/products/cart").body).lines
    local products = new_table(#lines, 0)
    for i = 1, #lines do
        products[i] = { "/products/" .. lines[i].sku }
    end
    for i, response in ipairs({ ngx.location.capture_multi(products) }) do
        for key, value in pairs(cjson.decode(response.body)) do
            lines[i][key] = value
        end
    end
    ngx.print(cjson.encode({ lines = lines }))
end

function peers.compute(rounds, iterations)
    for round = 1, rounds do
        for id = 1, iterations do
            local text = cjson.encode({ id = id, name = "fanout", active = true })
            assert(cjson.decode(text).id == id)
        end
        ngx.log(ngx.NOTICE, "lua finished:", round)
    end
    ngx.print('{"key":"lua","rounds":', rounds, "}")
end

return peers
