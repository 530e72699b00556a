# Compares the clients' answers ("URL STATUS") with what the servers saw ("URI PORT KEY LENGTH").
# Prints rows for a table, or what is wrong.

function fault(message) {
    if (++faults <= 10) print message > "/dev/stderr"
}

FNR == NR {
    sub(/^http:\/\/[^\/]*/, "", $1)
    fate[$1] = $2 == 200 || $2 == 202 ? "accepted" : $2 == 503 ? "refused" : "unanswered"
    if (fate[$1] == "unanswered" && $2 != "000") fault($1 " was answered with " $2)
    next
}

$4 != size { fault($1 " came with " $4 " bytes") }

($1, $2) in key {
    duplicates++
    if (key[$1, $2] != $3) fault($1 " came to port " $2 " with two keys")
    next
}

{
    if ($3 in used) fault("two tasks have the key " $3)
    key[$1, $2] = $3
    used[$3]
    reached[$1]++
    tasks++
}

END {
    for (job in fate) {
        jobs[fate[job]]++
        stored += fate[job] == "unanswered" && reached[job] > 0
        # A job that got no answer may have been stored, but not in part.
        if (reached[job] != (fate[job] == "accepted" || fate[job] == "unanswered" && reached[job] ? servers : 0))
            fault(job " was " fate[job] ", and reached " reached[job] + 0 " servers")
    }
    if (!jobs["refused"]) fault("no job was refused")
    if (faults) exit 1

    printf "| Jobs accepted, all of whose tasks arrived | %d |\n", jobs["accepted"]
    printf "| Jobs refused, none of whose tasks did | %d |\n", jobs["refused"]
    printf "| Requests with no answer; those whose jobs were delivered all the same | %d; %d |\n", jobs["unanswered"], stored
    printf "| Tasks that arrived; duplicates, each with its task's key | %d; %d |\n", tasks, duplicates
}
