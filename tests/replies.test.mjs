// A reply reaches the snippet whole and exact, at any size within the limit.
import assert from "node:assert/strict";
import { test } from "node:test";
import { deflateSync, gzipSync } from "node:zlib";
import { connect, folder, like } from "./support/runcell.mjs";
import { httpServer, openapi, operation } from "./support/servers.mjs";

let reply;
const api = await httpServer(({ send }) => send(200, ...reply));
const spec = `${folder({ "a.json": openapi(api.origin, { "/": { get: operation("get") } }) })}/a.json`;
const { value, error, run } = await connect(["--api", `a=${spec}`]);
const coded = (bytes, coding) => [
  bytes,
  { "content-type": "text/csv", "content-encoding": coding },
];

/** An array of `item`, just inside the limit of 32 MB. */
function filled(item, first = item) {
  const count = Math.floor((31.9 * 2 ** 20) / (Buffer.byteLength(item) + 1));
  reply = [Buffer.from(`[${first}${`,${item}`.repeat(count - 1)}]`)];
  return count;
}
const order = JSON.stringify({
  id: 7,
  status: "open",
  total: 1.37,
  customer: { name: "A customer's name" },
  tags: ["a"],
});

test("every member of a gzip stream is read, and a stream that is cut is an error", async () => {
  const members = Buffer.concat([gzipSync("1,a\n"), gzipSync("2,b\n")]);
  reply = coded(members, "gzip");
  assert.equal(await value("r.a.get()"), "1,a\n2,b\n");
  reply = coded(deflateSync("1,a\n"), "deflate");
  assert.equal(await value("r.a.get()"), "1,a\n");
  reply = coded(members.subarray(0, -4), "gzip");
  like(await error("r.a.get()"), { message: /gzip data is broken/ });
  reply = coded(gzipSync(Buffer.alloc(33 << 20)), "gzip");
  like(await error("r.a.get()"), { code: "REPLY_TOO_LARGE" });
});

test("raw gives the exact bytes", async () => {
  for (const content of ["\ufeffname\r\nMüller\r\n", '{ "price": 1.10 }', ""]) {
    reply = [content];
    assert.deepEqual(await value("[...(await r.a.get({}, { raw: true }))]"), [
      ...Buffer.from(content),
    ]);
  }
});

test("big integers are exact wherever they stand", async () => {
  const big = "-12345678901234567890123";
  reply = [`[{"__proto__":${big},"text":"${big}"},[[${big}]],1.5]`];
  const types =
    "JSON.stringify(await r.a.get(), (_, part) => typeof part === 'bigint' ? `${part}n` : part)";
  assert.equal(await value(types), `[{"__proto__":"${big}n","text":"${big}"},[["${big}n"]],1.5]`);
  reply = [big];
  assert.equal(await value(types), `"${big}n"`);
});

test("any reply within the limit parses under the default limits", async () => {
  for (const [item, first] of [[order, '{"id":1234567890123456789,"note":"Don’t"}'], ["{}"]]) {
    const count = filled(item, first);
    assert.equal(await value("(await r.a.get()).length"), count);
  }
});

test("a run holds 128 MB of replies, and they give it no memory for anything else", async () => {
  const count = filled(order);
  assert.equal(
    await value(
      "const all = []; while (all.length < 4) all.push(await r.a.get()); all.flat().length",
    ),
    4 * count,
  );
  const hoard =
    "const kept = await r.a.get(); const all = []; while (all.length < 400) all.push(Array(1e5).fill(0.5)); kept.length";
  like(await run(hoard), { error: { code: "RUN_MEMORY_EXCEEDED" } });
});
