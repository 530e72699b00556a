// Posts one batch with Microsoft's client and prints, as JSON, what the client
// makes of each answer. Usage: node batch.js ORIGIN

import { BatchRequestContent, BatchResponseContent, Client } from "@microsoft/microsoft-graph-client";

const origin = process.argv[2];

// The client gives a token only to https hosts, so the credential here is a cookie.
const client = Client.init({ baseUrl: origin, authProvider: (done) => done(null, "unused") });

// The client allows one shape of dependencies in a batch; here each step follows the last.
const requests = {
  read: ["/json?$select=id"],
  write: ["/echo", { method: "POST", headers: { "Content-Type": "application/json" }, body: '{"name":"Zoë"}' }],
  text: ["/text"],
  remove: ["/nothing", { method: "DELETE" }],
  missing: ["/missing"],
  skipped: ["/json"],
};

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
  seen.push({ id, status: response.status, body: await (isJson ? response.json() : response.text()) });
}
console.log(JSON.stringify(seen));
