// The way to fan out in njs. It gives the answers that the Lua peers give.

function callEach(r, first, count) {
    const subrequests = [];
    for (let i = 0; i < count; i++) {
        subrequests.push(r.subrequest(`/to/${first + i}`));
    }
    return Promise.all(subrequests);
}

async function all(r) {
    const first = Number(r.variables.first_port);
    const count = Number(r.variables.servers);

    let failed = 0;
    const results = (await callEach(r, first, count)).map((response, i) => {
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

async function search(r) {
    const responses = await callEach(r, Number(r.variables.first_port), Number(r.variables.servers));
    let total = 0;
    let hits = [];
    responses.forEach((response) => {
        const shard = JSON.parse(response.responseText);
        total += shard.total;
        hits = hits.concat(shard.hits);
    });
    hits.sort((a, b) => b.score - a.score);
    r.return(200, JSON.stringify({ total, hits: hits.slice(0, 10) }));
}

async function cart(r) {
    const response = await r.subrequest('/products/cart');
    const lines = JSON.parse(response.responseText).lines;
    const products = await Promise.all(lines.map((line) => r.subrequest(`/products/${line.sku}`)));
    lines.forEach((line, i) => Object.assign(line, JSON.parse(products[i].responseText)));
    r.return(200, JSON.stringify({ lines }));
}

export default { all, search, cart };
