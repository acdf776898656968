// MCP clients, and the models behind them, as they really behave.
import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { cli, connect, eventually, folder, like, root, start } from "./support/runcell.mjs";
import { body, httpServer, openapi, operation, parameter } from "./support/servers.mjs";

const api = await httpServer();
const odd = ["page[size]", "page_size", "$top", "due<", "due>", "9th"].map((name) =>
  parameter(name, "query", { type: "string" }),
);
const node = {
  type: "object",
  required: ["@type", "absent"],
  properties: {
    "@type": { const: "node" },
    size: { type: ["integer", "null"], enum: [1, 2], exclusiveMinimum: 0 },
    list: { type: "array" },
    any: {},
    next: { oneOf: [{ $ref: "#/components/schemas/Node" }, { type: "string", format: "uri" }] },
  },
};
const many = Array.from({ length: 1600 }, (_, at) => [
  `/many/${at}`,
  { get: operation(`many${at}`) },
]);
const files = folder({
  "a.json": openapi(
    api.origin,
    {
      "/loans": {
        get: operation("list", [
          ...odd,
          parameter("limit", "query", { type: "integer" }),
          parameter("ids", "query", { type: "array" }),
        ]),
        post: operation("create", [], body({ $ref: "#/components/schemas/Node" })),
      },
      "/runs/bulk": { post: operation("bulkDelete") },
      "/runs/filter": { post: operation("readRuns", [], { summary: "Read flow runs" }) },
      "/runs/archive": { post: operation("archive") },
      "/runs/preview": { post: operation("deletePreview") },
      "/orders": { get: operation("first", [], { summary: "查询订单列表" }) },
      "/stock": { get: operation("second", [], { summary: "在庫を確認します" }) },
    },
    { components: { schemas: { Node: node } } },
  ),
  "many.json": openapi(api.origin, Object.fromEntries(many)),
});
const source = ["--api", `a=${files}/a.json`];
const agent = await connect(source);
const direct = await connect([...source, "--tools", "direct", "--allow-writes"]);

/** A client that sends lines as they are. */
function bare(args = []) {
  const child = start(["mcp", ...args]);
  const messages = [];
  createInterface(child.stdout).on("line", (line) => messages.push(JSON.parse(line)));
  const ask = (id, method, params) => {
    child.stdin.write(`{"method":"${method}","params":${params},"jsonrpc":"2.0","id":${id}}\n`);
    return eventually(() => messages.find((message) => message.id === id));
  };
  return { ask, messages, child };
}

test("unused arguments may be empty, and values may be JSON text", async () => {
  like(await agent.call("run", { code: "1 + 1", resume: "", timeout_seconds: "5" }), { value: 2 });
  const { value_ref: ref } = await agent.call("run", {
    code: "[1, 2, 3]",
    resume: null,
    timeout_seconds: "",
  });
  like(await agent.call("expand_result", { ref, offset: "1", limit: "" }), { shown: 2 });
  like(await agent.call("doctor", { project_id: "" }), { error: undefined });
  const project_id = await agent.value("(await r.projects.provision({ name: 'a' })).project_id");
  const site = JSON.stringify({ replace: { "index.html": "" } });
  like(
    await agent.call("deploy", {
      project_id,
      site,
      routes: "",
      functions: null,
      allow_warnings: "false",
    }),
    { urls: { site: /^http/ } },
  );
  like(await direct.call("a_list", { limit: "5", ids: "[1,2]", top: "", page_size: null }), {
    value: { url: "/loans?limit=5&ids=1&ids=2" },
  });
});

test("every tool's schema passes the rules of Anthropic, OpenAI, Gemini and VS Code", () => {
  const keywords =
    /^(type|description|properties|required|items|enum|anyOf|format|minimum|maximum|minLength|maxLength)$/;
  const check = (schema, depth) => {
    assert.ok(
      depth <= 10 && Object.keys(schema).every((keyword) => keywords.test(keyword)),
      JSON.stringify(schema),
    );
    assert.equal(typeof schema.type, schema.anyOf ? "undefined" : "string");
    assert.equal("items" in schema, schema.type === "array");
    assert.ok((schema.enum ?? []).every((member) => typeof member === "string"));
    assert.ok((schema.required ?? []).every((name) => name in schema.properties));
    for (const branch of schema.anyOf ?? []) check(branch, depth);
    if (schema.items) check(schema.items, depth + 1);
    for (const [name, property] of Object.entries(schema.properties ?? {})) {
      assert.match(name, /^[a-z_]\w{0,63}$/i);
      check(property, depth + 1);
    }
  };
  for (const { name, description, inputSchema } of [...agent.tools, ...direct.tools]) {
    like(
      { name, inputSchema },
      { name: /^[a-z_][\w-]{0,63}$/i, inputSchema: { type: "object", properties: {} } },
    );
    assert.ok(name === "run" || description.length <= 1024);
    check(inputSchema, 0);
  }
});

test("an argument that had to be renamed goes out under its own name", async () => {
  const names = Object.keys(
    direct.tools.find(({ name }) => name === "a_list").inputSchema.properties,
  ).slice(0, 6);
  await direct.call("a_list", Object.fromEntries(names.map((name, at) => [name, `${at}`])));
  assert.equal(
    decodeURIComponent(api.requests.at(-1).url),
    "/loans?page[size]=0&page_size=1&$top=2&due<=3&due>=4&9th=5",
  );
  like(await direct.call("a_create", { body: { type: "node", absent: 1 } }), {
    value: { body: '{"absent":1,"@type":"node"}' },
  });
});

test("direct tools come in pages, each once", async () => {
  const { client } = await connect(["--api", `m=${files}/many.json`, "--tools", "direct"]);
  const first = await client.listTools();
  const second = await client.listTools({ cursor: first.nextCursor });
  const names = [...first.tools, ...second.tools]
    .map(({ name }) => name)
    .filter((name) => name.startsWith("m_"));
  assert.deepEqual([names, second.nextCursor], [many.map((_, at) => `m_many${at}`), undefined]);
  await assert.rejects(client.listTools({ cursor: "gone" }), /Start again/);
});

test("the list of tools, which a model reads in every conversation, stays small", async () => {
  for (const flags of [[], ["--allow-writes"]]) {
    const { client } = await connect(flags);
    const size = JSON.stringify(await client.listTools()).length;
    assert.ok(size <= 10_055, `${size} bytes`);
  }
});

test("an odd message gets an answer, and one over a limit gets that limit's name", async () => {
  const { ask } = bare();
  await ask(
    0,
    "initialize",
    '{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}',
  );
  const run = (id, args) => ask(id, "tools/call", `{"name":"run","arguments":${args}}`);
  like(await run(1, `{"code":"'\\ud83d'.length"}`), {
    result: { structuredContent: { value: 1 } },
  });
  like(await run(2, JSON.stringify('{"code":"2"}')), {
    result: { structuredContent: { value: 2 } },
  });
  like(await run(3, `{"code":${"[".repeat(500)}${"]".repeat(500)}}`), {
    error: { message: /nest 120 deep/ },
  });
  like(await run(4, `{"code":"${"x".repeat(33 << 20)}"}`), {
    error: { message: /32 MB.*request_mb/ },
  });
  like(await run(5, '{"code":"5"}'), { result: { structuredContent: { value: 5 } } });
});

test("a client of the latest revision hears of a changed list through its subscription", async () => {
  const { ask, messages, child } = bare([
    "--tools",
    "direct",
    "--mcp",
    `mail=node '${root}/tests/support/mail-server.mjs'`,
  ]);
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
  };
  like(await ask(1, "server/discover", JSON.stringify({ _meta })), {
    result: { capabilities: { tools: { listChanged: true } } },
  });
  const params = { _meta, notifications: { toolsListChanged: true } };
  child.stdin.write(
    `${JSON.stringify({ jsonrpc: "2.0", id: 2, method: "subscriptions/listen", params })}\n`,
  );
  await ask(3, "tools/call", JSON.stringify({ _meta, name: "mail_grow" }));
  await eventually(() =>
    messages.some(({ method }) => method === "notifications/tools/list_changed"),
  );
});

test("mcp install passes the config's variables on in each client's own way", async () => {
  const home = folder({
    "runcell.toml": '[api.a]\nspec = "a.json"\nauth = { token = "${SHOP_TOKEN}" }',
  });
  const setting = (client) => cli(["mcp", "install", client, "--json"], { home });
  like(await setting("codex"), {
    stdout: /^env_vars = \["SHOP_TOKEN"\]\ntool_timeout_sec = 330$/m,
  });
  const references = {
    cursor: "${env:SHOP_TOKEN}",
    vscode: "${env:SHOP_TOKEN}",
    gemini: "${SHOP_TOKEN}",
    "claude-code": "${SHOP_TOKEN}",
    "claude-desktop": "",
  };
  for (const [client, reference] of Object.entries(references)) {
    assert.equal(Object.values((await setting(client)).json)[0].runcell.env.SHOP_TOKEN, reference);
  }
});

test("a write that says it deletes is destructive, and so is one that the policy lists", async () => {
  const policy = '[policy]\nread = ["a.bulk*", "a.deletePreview"]\ndestructive = ["a.archive"]';
  const { error, value } = await connect([...source, "--allow-writes"], { config: policy });
  for (const name of ["bulkDelete", "archive"]) {
    like(await error(`r.a.${name}()`), { code: "CONFIRM_REQUIRED" });
    await value(`r.a.${name}({}, { confirm: true })`);
  }
  await value("[await r.a.deletePreview(), await r.a.readRuns()]");
});

test("a search says when its best match is hidden, and finds a word inside Chinese or Japanese", async () => {
  like(await agent.call("docs", { search: "read flow runs" }), {
    text: /^The best match, `a\.readRuns`, is hidden.*\[policy\] read = \["a\.readRuns"\]/,
  });
  like(await agent.call("docs", { search: "bulk delete runs" }), {
    text: (text) => /`a\.bulkDelete`, is hidden/.test(text) && !text.includes("read = "),
  });
  like(
    [await agent.call("docs", { search: "订单" }), await agent.call("docs", { search: "在庫" })],
    [{ matches: ["a.first"] }, { matches: ["a.second"] }],
  );
});
