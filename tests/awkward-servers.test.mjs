// MCP servers as they really behave: older, restarted, broken in places, or silent.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, eventually, folder, isAlive, like, root } from "./support/runcell.mjs";
import {
  daemon,
  freePort,
  httpServer,
  mcpAnswer,
  mcpServer,
  readTool,
  text,
} from "./support/servers.mjs";

const everything = `${root}/node_modules/@modelcontextprotocol/server-everything/dist/index.js`;
const hello = { tools: () => [readTool("hi")], call: () => ({ content: [text("hello")] }) };
const at = (url, ...flags) => connect(["--mcp", `s=${url}`, ...flags]);

async function official(transport, port) {
  const child = daemon("node", [everything, transport], { env: { ...process.env, PORT: port } });
  await eventually(() => fetch(`http://127.0.0.1:${port}/`));
  return child;
}

test("the official server is reached on either transport, and again after a restart", async () => {
  for (const [transport, path] of [
    ["sse", "sse"],
    ["streamableHttp", "mcp"],
  ]) {
    const port = await freePort();
    const first = await official(transport, port);
    const { value } = await at(`http://127.0.0.1:${port}/${path}`);
    assert.match(await value("r.s.echo({ message: 'one' })"), /one/);
    first.kill("SIGKILL");
    await eventually(() => !isAlive(first.pid));
    await official(transport, port);
    assert.match(await value("r.s.echo({ message: 'two' })"), /two/);
  }
});

test("its resources and prompts are operations", async () => {
  const { value, call } = await at(`node '${everything}'`);
  like(await value("const [{ uri }] = await r.s.resources.list(); r.s.resources.read({ uri })"), {
    contents: [{ text: /./ }],
  });
  like(await value("(await r.s.resources.templates())[0]"), { uriTemplate: /\{/ });
  like(await value("const [{ name }] = await r.s.prompts.list(); r.s.prompts.get({ name })"), {
    messages: [{ role: "user" }],
  });
  like(await call("docs", { search: "read a resource" }), { matches: { 0: "s.resources.read" } });
});

test("a write goes once after a restart, however the server says that the session is gone", async () => {
  const refusal = (id) => ({
    jsonrpc: "2.0",
    id,
    error: { code: -32000, message: "No valid session" },
  });
  const ways = [
    [404],
    [400, refusal],
    [400, () => "Bad Request"],
    [401],
    [500, refusal],
    [200, refusal],
  ];
  for (const [status, answer] of ways) {
    const state = { session: "one", writes: 0, names: ["save"] };
    const { origin } = await mcpServer({
      tools: () => state.names.map((name) => ({ name, annotations: { destructiveHint: false } })),
      call: () => ({ content: [text(`${++state.writes}`)] }),
      headers: () => ({ "mcp-session-id": state.session }),
      before({ headers, bytes, send }) {
        const isLost = (headers["mcp-session-id"] ?? state.session) !== state.session;
        if (isLost) send(status, answer?.(bytes.length > 0 ? JSON.parse(bytes).id : null));
      },
    });
    const { value } = await at(origin, "--allow-writes");
    assert.equal(await value("r.s.save()"), "1");
    Object.assign(state, { session: "two", names: ["save", "added"] });
    assert.deepEqual(
      await value("[await r.s.save(), Object.keys(r.s)]"),
      ["2", ["save", "added"]],
      `${status}`,
    );
  }
});

test("a tool that a restart has made destructive is not called as a read", async () => {
  const state = { session: "one", tool: readTool("go"), calls: 0 };
  const { origin } = await mcpServer({
    tools: () => [state.tool],
    call: () => ({ content: [text(`${++state.calls}`)] }),
    headers: () => ({ "mcp-session-id": state.session }),
    before: ({ headers, send }) =>
      headers["mcp-session-id"] === "one" && state.session === "two" && send(404),
  });
  const { value, error } = await at(origin);
  await value("r.s.go()");
  Object.assign(state, { session: "two", tool: { name: "go" } });
  like(
    [await error("r.s.go()"), await error("r.s.go()")],
    [{ message: /this tool has changed/ }, { code: "WRITE_NOT_ALLOWED" }],
  );
  assert.equal(state.calls, 1);
});

test("a tool that was added without a word can be called", async () => {
  const tools = [readTool("hi")];
  const { value } = await at((await mcpServer({ ...hello, tools: () => tools })).origin);
  await value("r.s.hi()");
  tools.push(readTool("added"));
  await sleep(250);
  assert.equal(await value("r.s.added()"), "hello");
});

test("a redirect is followed within the origin, and named otherwise", async () => {
  const elsewhere = await mcpServer(hello);
  const targets = { "/mcp": "/mcp/", "/away": `${elsewhere.origin}/mcp` };
  const { origin } = await mcpServer({
    ...hello,
    before: ({ path, send }) => targets[path] && send(307, "", { location: targets[path] }),
  });
  assert.equal(await (await at(`${origin}/mcp`)).value("r.s.hi()"), "hello");
  like(await (await at(`${origin}/away`)).error("r.s.hi()"), {
    message: RegExp(`moved to ${elsewhere.origin}/mcp`),
  });
  assert.deepEqual(elsewhere.requests, []);
});

const awkward = {
  tools: () => [
    ...["half", "deep", "notJson", "huge", "list", "shot"].map((name) => ({
      name,
      inputSchema: null,
      annotations: { readOnlyHint: true },
    })),
    { inputSchema: 5 },
    null,
  ],
  call: ({ name }) =>
    ({
      half: { content: [{ type: "text", text: "hi 😀".slice(0, 4) }] },
      deep: `{"structuredContent":{"v":${"[".repeat(1000)}12345678901234567890123${"]".repeat(1000)}}}`,
      notJson: '{"structuredContent":{"v":NaN}}',
      huge: { content: [{ type: "text", text: "x".repeat(2 << 20) }] },
      list: { content: ['{"id":1}', '{"id":2}'].map((item) => ({ type: "text", text: item })) },
      shot: {
        content: [
          { type: "text", text: "{}" },
          { type: "image", mimeType: "image/png", data: "AA==" },
        ],
        structuredContent: { width: 1 },
      },
    })[name],
};
const program = (server, prelude = "") => `${prelude}
  ${mcpAnswer}
  const server = { tools: ${server.tools}, call: ${server.call} };
  console.log("A line of its log, on the wrong stream");
  require("readline").createInterface(process.stdin).on("line", async (line) => {
    if ("id" in JSON.parse(line)) console.log(await mcpAnswer(JSON.parse(line), server));
  });`;

test("an odd answer is a value or an error on each transport, and never a wait", async () => {
  const targets = [
    `node '${folder({ "s.cjs": program(awkward) })}/s.cjs'`,
    (await mcpServer(awkward)).origin,
    (await mcpServer({ ...awkward, asEvents: true })).origin,
  ];
  for (const target of targets) {
    const { value, error } = await connect(["--mcp", `s=${target}`], {
      config: "[limits]\nreply_mb = 1",
    });
    assert.equal(await value("r.s.half()"), "hi \ufffd");
    assert.deepEqual(await value("(await r.s.deep()).v.flat(Infinity)"), [
      "12345678901234567890123",
    ]);
    like(await error("r.s.notJson()"), { message: /could not be read/ });
    like(await error("r.s.huge()"), { code: "REPLY_TOO_LARGE", message: /over 1 MB/ });
    assert.deepEqual(await value("r.s.list()"), [{ id: 1 }, { id: 2 }]);
    like(await value("r.s.shot()"), { width: 1, _content: [{ type: "image", size: 1 }] });
    like(await value("r.s.shot({}, { response: true })"), {
      content: [{ text: "{}" }, { type: "image" }],
    });
    like(await error("r.s.list({}, { raw: true })"), { field: "raw" });
  }
});

test("no source outlives runcell, nor do its children", async () => {
  const stubborn = `process.on("SIGTERM", () => {}); setInterval(() => {}, 1000);
    const children = [false, true].map((detached) => require("child_process").spawn("sleep", ["60"], { detached, stdio: "ignore" }));
    require("fs").writeFileSync(__dirname + "/pids", JSON.stringify([process, ...children].map(({ pid }) => pid)));`;
  const end = async (stop) => {
    const place = folder({ "s.cjs": program(awkward, stubborn) });
    const server = await at(`node '${place}/s.cjs'`);
    await server.value("r.s.list()");
    const pids = JSON.parse(readFileSync(`${place}/pids`));
    assert.ok(pids.every(isAlive));
    await stop(server);
    await eventually(() => !pids.some(isAlive));
  };
  await Promise.all([
    end(({ client }) => client.close()),
    end(({ pid }) => process.kill(pid, "SIGKILL")),
  ]);
});

test("docs answers about the others while one source is silent", async () => {
  const silent = await httpServer(() => new Promise(() => {}));
  const { call } = await at(
    (await mcpServer(hello)).origin,
    "--mcp",
    `quiet=${silent.origin}`,
    "--api",
    `mute=${silent.origin}/spec`,
  );
  like(await call("docs", { search: "hi" }, { timeout: 12_000 }), {
    matches: { 0: "s.hi" },
    text: /`quiet` is still starting/,
  });
});
