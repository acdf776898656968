// A distant source's connection is opened early, and kept.
import assert from "node:assert/strict";
import { test } from "node:test";
import { distantApi } from "./support/distant.mjs";
import { connect, eventually } from "./support/runcell.mjs";

for (const [protocol, question] of [
  ["HTTP/1.1", { search: "ping" }],
  ["HTTP/2", { topic: "far" }],
]) {
  test(`${protocol}: reading docs opens a connection, sends nothing, and leaves it for the runs`, async () => {
    const { seen, args, env } = await distantApi(protocol);
    const agent = await connect(args, { env });
    await agent.call("docs", question);
    await eventually(() => seen.connections === 1);
    await agent.value("await new Promise((resolve) => setTimeout(resolve, 200))");
    assert.deepEqual(seen, { connections: 1, requests: 0 });
    const calls = protocol === "HTTP/2" ? 20 : 1;
    for (let run = 0; run < 2; run++)
      await agent.value(`Promise.all(Array.from({ length: ${calls} }, () => r.far.ping()))`);
    assert.deepEqual(seen, { connections: 1, requests: 2 * calls });
  });
}
