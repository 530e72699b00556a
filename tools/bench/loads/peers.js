// The peer in njs. It answers as report() of peers.lua does.

async function report(r) {
    const count = Number(r.variables.count), route = r.variables.route, path = r.variables.path;
    const subrequests = [];
    for (let server = 1; server <= count; server++) {
        subrequests.push(r.subrequest(`${route}${server}${path}`));
    }

    const results = (await Promise.all(subrequests)).map(
        (response, i) => `"s${i + 1}":{"ok":true,"status":${response.status},"body":${response.responseText}}`);
    r.return(200, `{"results":{${results.join()}},"succeeded":${results.length}}`);
}

export default { report };
