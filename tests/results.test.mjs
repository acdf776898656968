// Windows, refs, logs and the list of calls.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, folder, like } from "./support/runcell.mjs";
import { httpServer, openapi, operation } from "./support/servers.mjs";

let [open, mostOpen] = [0, 0];
const api = await httpServer(async ({ path, send }) => {
  mostOpen = Math.max(mostOpen, ++open);
  await (path === "/never" ? new Promise(() => {}) : sleep(path === "/slow" ? 150 : 1));
  open--;
  return path === "/gone" ? send(404, { why: "gone" }) : 1;
});
const paths = Object.fromEntries(
  ["fast", "slow", "never", "gone"].map((name) => [`/${name}`, { get: operation(name) }]),
);
const spec = `${folder({ "shop.json": openapi(api.origin, paths) })}/shop.json`;
const { run, call, value, client, tools } = await connect(["--api", `shop=${spec}`]);

async function allItems(ref) {
  const items = [];
  for (let offset = 0; offset !== null;) {
    const page = await call("expand_result", { ref, offset, limit: 1000 });
    assert.ok(JSON.stringify(page).length <= 65536);
    items.push(...page.items);
    offset = page.next_offset;
  }
  return items;
}

test("the official client lists the tools, runs a snippet and pages its result", async () => {
  assert.ok(
    ["run", "expand_result", "docs"].every((name) => tools.some((tool) => tool.name === name)),
  );
  const result = await run("Array.from({ length: 4000 }, (_, i) => i)");
  like(result, {
    value: undefined,
    shown: 198,
    total: 4000,
    value_ref: /^res_[0-9a-f]{16}$/,
    value_window: { path: "$" },
  });
  const ref = result.value_ref;
  assert.deepEqual(await call("expand_result", { ref, offset: 997, limit: 2 }), {
    ref,
    path: "$",
    items: [997, 998],
    offset: 997,
    shown: 2,
    total: 4000,
    has_more: true,
    next_offset: 999,
  });
  like(await call("expand_result", { ref }), { shown: 100, next_offset: 100 });
  like(await call("expand_result", { ref, offset: 5000 }), { items: [], has_more: false });
  like(await call("expand_result", { ref, limit: 1001 }), { error: { code: "INVALID_REQUEST" } });
  assert.equal(await value(`(await r.results.get("${ref}")).reduce((a, b) => a + b)`), 7998000);
});

test("each kind of value has its own kind of item", async () => {
  const range = "Array.from({ length: 4000 }, (_, i) => i)";
  like(await run(`({ n: 1, few: [1], rows: ${range} })`), {
    total: 4000,
    value_window: { path: "$.rows", rest: { n: 1, few: [1] } },
  });
  like(await run(`Object.fromEntries(${range}.map((i) => ['k' + i, i]))`), {
    value_window: { path: "$entries", items: { 0: { key: "k0", value: 0 } } },
  });
  like(await run(`${range}.map((i) => 'x'.repeat(99)).join('\\n')`), {
    total: 4000,
    value_window: { path: "$lines" },
  });
  for (const code of [
    "[1, '\"😀'.repeat(40000)]",
    "let a = []; for (let i = 0; i < 3000; i++) a = [a]; a",
  ]) {
    const { value_window, value_ref } = await run(code);
    assert.equal(value_window.path, "$json");
    assert.equal((await allItems(value_ref)).join(""), JSON.stringify((0, eval)(code)));
  }
});

test("only the latest 32 refs are kept", async () => {
  const refs = [];
  for (let i = 0; i < 33; i++) refs.push((await run(`[${i}]`)).value_ref);
  like(await call("expand_result", { ref: refs[0] }), { error: { code: "RESULT_NOT_FOUND" } });
  like(await call("expand_result", { ref: refs[1] }), { items: [1] });
});

test("logs are capped, counted and kept through a timeout", async () => {
  const result = await run(
    "for (let i = 0; i < 700; i++) console.log(i, 'é'.repeat(i === 60 ? 5000 : 1)); for (;;);",
    1,
  );
  like(result, { error: { code: "RUN_TIMEOUT" }, logs: { length: 50 }, logs_dropped: 200 });
  const logs = await allItems(result.logs_ref);
  assert.deepEqual(
    [logs.length, logs[499].line, Buffer.byteLength(logs[60].line) <= 2048],
    [500, "499 é", true],
  );
});

test("logs and calls survive running out of memory", async () => {
  const result = await run(
    "console.log('before'); await r.shop.fast(); new Array(2 ** 32 - 1).fill(0)",
  );
  like(result, {
    error: { code: "RUN_MEMORY_EXCEEDED" },
    logs: [{ line: "before" }],
    calls: [{ path: "shop.fast", ok: true }],
  });
});

test("a call that nothing awaits settles first, and fails the run if it fails", async () => {
  like(await run("r.shop.slow(); return 1"), {
    value: 1,
    calls: [{ path: "shop.slow", ok: true, duration_ms: (ms) => ms > 100 }],
  });
  like(await run("r.shop.slow(); throw new Error('x')"), { calls: [{ ok: true }] });
  like(await run("r.shop.gone(); return 1"), {
    error: { code: "HTTP_404", status: 404, body: { why: "gone" } },
    calls: [{ ok: false, code: "HTTP_404" }],
  });
});

test("600 calls stay within the result's size, and 32 are in flight at most", async () => {
  const result = await run(
    "for (let i = 0; i < 99; i++) console.log('\\x01'.repeat(999)); await Promise.all(Array.from({ length: 600 }, () => r.shop.fast())); Array(900).fill('\"'.repeat(99))",
  );
  like(result, { status: "ok", calls: { length: 0 }, calls_total: 600 });
  assert.ok(JSON.stringify(result).length < 48 * 1024);
  assert.equal((await allItems(result.calls_ref)).length, 600);
  assert.ok(mostOpen > 1 && mostOpen <= 32, `${mostOpen} at once`);
});

test("many calls are shown as their failures and a count for each operation", async () => {
  const result = await run(
    "await r.shop.fas().catch(() => {}); for (let i = 0; i < 116; i++) await r.shop.fast(); 1",
  );
  like(result, {
    calls: [{ path: "shop.fas", ok: false }],
    call_counts: { "shop.fas": 1, "shop.fast": 116 },
    calls_total: 117,
  });
  assert.ok(JSON.stringify(result).length < 600, JSON.stringify(result));
  assert.equal((await allItems(result.calls_ref)).length, 117);
});

test("a misspelt operation fails the run before its first call, unless the code is ready for that", async () => {
  const before = api.requests.length;
  like(await run("await r.shop.fast();\nif (true) await r.shop.fas();"), {
    error: {
      code: "RUN_UNKNOWN_MEMBER",
      line: 2,
      column: 17,
      did_you_mean: { 0: /fast/ },
      message: /No call was made/,
    },
    calls: [],
  });
  assert.equal(api.requests.length, before);
  for (const ready of [
    "await r.shop.fas().catch(() => {})",
    'if ("fas" in r.shop) await r.shop.fas()',
  ]) {
    like(await run(`await r.shop.fast(); ${ready}`), { status: "ok" });
  }
});

test("a value of 16 KB comes whole, however many lines it would take", async () => {
  like(await run("Array(8000).fill(1)"), { value: { length: 8000 } });
  like(await run("Array(9000).fill(1)"), { value: undefined, total: 9000 });
});

test("a long run reports progress", async () => {
  const messages = [];
  const code = "await r.shop.fast(); await new Promise((resolve) => setTimeout(resolve, 5500))";
  await client.callTool({ name: "run", arguments: { code } }, undefined, {
    onprogress: ({ message }) => messages.push(message),
  });
  assert.deepEqual(messages, ["Running. Calls so far: 1"]);
});

test("a call still in flight after the deadline has an unknown outcome", async () => {
  like(await run("await r.shop.never()", 1), {
    error: { code: "RUN_TIMEOUT" },
    calls: [{ path: "shop.never", ok: false, code: "OUTCOME_UNKNOWN" }],
  });
});

test("a run may make only so many calls", async () => {
  const limited = await connect(["--api", `shop=${spec}`], {
    config: "[limits]\ncalls_per_run = 3",
  });
  like(await limited.run("for (;;) await r.shop.fast()"), {
    error: { code: "RUN_CALL_LIMIT" },
    calls: { length: 3 },
    calls_total: 4,
  });
});

test("an image larger than a value may be reaches the client as a block", async () => {
  const code = "({ shot: { type: 'image', mimeType: 'image/png', data: 'AAAA'.repeat(1.5e6) } })";
  const { content, structuredContent } = await client.callTool({
    name: "run",
    arguments: { code },
  });
  like(content[1], { type: "image", mimeType: "image/png", data: (data) => data.length === 6e6 });
  assert.deepEqual(structuredContent.value, {
    shot: { type: "image", mimeType: "image/png", size: 4.5e6, content_block: 1 },
  });
});
