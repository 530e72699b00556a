// The way to fan out in njs. It gives the report that the Lua peers give.

async function all(r) {
    const first = Number(r.variables.first_port);
    const count = Number(r.variables.servers);

    const subrequests = [];
    for (let i = 0; i < count; i++) {
        subrequests.push(r.subrequest(`/to/${first + i}`));
    }

    let failed = 0;
    const results = (await Promise.all(subrequests)).map((response, i) => {
        const key = `"127.0.0.1:${first + i}"`;
        if (response.status === 200) {
            return `${key}:{"ok":true,"status":200,"body":${response.responseText}}`;
        }
        failed++;
        return `${key}:{"ok":false,"status":${response.status}}`;
    });

    const totals = `"succeeded":${count - failed},"failed":${failed}`;
    r.return(failed ? 502 : 200, `{"results":{${results.join()}},${totals}}`);
}

export default { all };
