// Posts one batch with Microsoft's client and prints, as JSON, what the client
// makes of each answer. Usage: node batch.js ORIGIN plain|files

import { BatchRequestContent, BatchResponseContent, Client } from "@microsoft/microsoft-graph-client";

const [origin, kind] = process.argv.slice(2);

// The client encodes an upload with the browser's FileReader, which Node.js lacks.
globalThis.FileReader = class extends EventTarget {
  async readAsDataURL(blob) {
    this.result = `data:${blob.type};base64,${Buffer.from(await blob.arrayBuffer()).toString("base64")}`;
    this.dispatchEvent(new Event("load"));
  }
};

// The client gives a token only to https hosts, so the credential here is a cookie.
const client = Client.init({ baseUrl: origin, authProvider: (done) => done(null, "unused") });

const upload = (type, body) => ({ method: "PUT", headers: { "Content-Type": type }, body });
const requests = {
  plain: {
    read: ["/json?$select=id"],
    write: ["/echo", { method: "POST", headers: { "Content-Type": "application/json" }, body: '{"name":"Zoë"}' }],
    text: ["/text"],
    remove: ["/nothing", { method: "DELETE" }],
    missing: ["/missing"],
    skipped: ["/json"],
  },
  files: {
    text: ["/file", upload("text/plain", "Zoë?>\n")],
    photo: ["/file", upload("image/png", Uint8Array.from({ length: 256 }, (_, byte) => byte))],
  },
}[kind];

// The client allows one shape of dependencies in a batch; here each step follows the last.
const batch = new BatchRequestContent();
for (const [id, [path, init]] of Object.entries(requests)) {
  batch.addRequest({ id, request: new Request(origin + path, init) });
  if (batch.requests.size > 1) batch.addDependency(id);
}

const answer = await client
  .api("/$batch")
  .header("Cookie", "session=demo")
  .post(await batch.getContent());

const seen = [];
for (const [id, response] of new BatchResponseContent(answer).getResponses()) {
  const isJson = response.headers.get("content-type")?.startsWith("application/json");
  const body = await (isJson ? response.json() : response.text());
  seen.push({ id, status: response.status, body: kind === "files" ? atob(body) : body });
}
console.log(JSON.stringify(seen));
