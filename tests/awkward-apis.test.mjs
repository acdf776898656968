// APIs and documents that are slow, odd or large, and what they must not cost.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { cli, connect, eventually, folder, like, megabytes } from "./support/runcell.mjs";
import { body, httpServer, openapi, operation, parameter } from "./support/servers.mjs";

const ref = (name) => ({ $ref: `#/components/schemas/${name}` });
const api = await httpServer(({ path, url, headers, response }) => {
  if (path === "/drop") response.socket.destroy();
  return { account: Number(headers["x-account"]), url, cookie: headers.cookie };
});
const levels = Array.from({ length: 40 }, (_, at) => [
  `Level${at}`,
  { anyOf: [ref(`Level${at + 1}`), { allOf: [ref(`Level${at + 1}`)] }] },
]);
const document = openapi(
  api.origin,
  {
    "/echo": {
      get: operation("echo", [
        parameter("filter", "query", { type: "object" }, { style: "deepObject" }),
      ]),
    },
    "/file": {
      put: operation(
        "file",
        [],
        body({ properties: { content: { type: "string", format: "byte" } } }),
      ),
    },
    "/form": {
      post: operation("form", [], body({ type: "object" }, "application/x-www-form-urlencoded")),
    },
    "/drop": { post: operation("drop") },
    "/things": {
      post: operation(
        "create",
        [],
        body({ allOf: [ref("Thing"), { required: ["id", "made", "name"] }] }),
      ),
    },
    "/deep": {
      post: operation(
        "deep",
        [],
        body({ properties: { one: ref("Level0"), many: { type: "array", items: ref("Level0") } } }),
      ),
    },
    "/wide": {
      get: operation("wide", [
        parameter("kind", "query", {
          enum: Array.from({ length: 6000 }, (_, at) => `member-${at}`),
        }),
      ]),
    },
    "/list": { get: [null, null, null, null, null] },
  },
  {
    components: {
      schemas: {
        Id: { type: "integer", readOnly: true },
        Thing: {
          required: ["id"],
          properties: {
            id: ref("Id"),
            made: { type: "string", readOnly: true },
            name: { type: "string" },
          },
        },
        ...Object.fromEntries(levels),
      },
    },
  },
);
const config = `[api.a]
spec = "a.json"
writes = true
query = { api_key = "query-MARKER" }
headers = { X-Account = "\${ACCOUNT}", Cookie = "session=first-MARKER; other=second-MARKER" }`;
const { value, error, call, run, pid } = await connect([], {
  home: folder({ "a.json": document }),
  config,
  env: { ACCOUNT: "12345678901" },
});

test("credentials written into the config are redacted, and a numeric one leaves the JSON whole", async () => {
  const hidden = "[runcell:redacted]";
  assert.deepEqual(await value("r.a.echo()"), {
    account: hidden,
    url: `/echo?api_key=${hidden}`,
    cookie: `session=${hidden}; other=${hidden}`,
  });
  like(await call("status", {}), { sources: [{ name: "a", writes: true }] });
});

test("a write that holds the marker in base64 is refused", async () => {
  for (const encode of ["btoa", "new TextEncoder().encode"]) {
    like(
      await error(
        `r.a.file({ body: { content: ${encode}("key=" + (await r.a.echo()).account) } })`,
      ),
      { code: "INVALID_ARGUMENT", message: /redacted/ },
    );
  }
});

test("a write whose answer is lost says that it may have landed", async () => {
  like(await error("r.a.drop()"), {
    message: /may have taken effect/,
    next_actions: [{ why: /Check first/ }, { why: /r\.runs\.get/ }],
  });
});

test("a read-only property is not required, wherever that is said", async () => {
  like(
    [await run("r.a.create({ body: { name: 'x' } })"), await error("r.a.create({ body: {} })")],
    [{ status: "ok" }, { field: "body.name" }],
  );
  like(await call("docs", { topic: "a.create" }), { text: /\bid\?: / });
});

test("an operation that is not an object fails alone", async () => {
  like(await error("r.a.getList()"), { message: /not an object/ });
});

test("small arguments cannot become a huge request, nor a secret a huge pattern", async () => {
  const before = megabytes(pid, "VmHWM");
  const repeated = '{ ["k".repeat(2e4)]: Array(2e4).fill(0) }';
  like(
    [
      await error(`r.a.echo({ filter: ${repeated} })`),
      await error(`r.a.form({ body: ${repeated} })`),
    ],
    [{ field: "filter" }, { field: "body" }],
  );
  assert.equal(
    await value(
      'const value = "a-".repeat(3e4); await r.secrets.set("none", "K", { value }).catch(() => {}); value',
    ),
    "[runcell:redacted]",
  );
  assert.ok(megabytes(pid, "VmHWM") < before + 60);
});

test("docs stay within their limits, and a short answer takes no ref", async () => {
  like(await call("docs", { search: "deep" }), { matches: { 0: "a.deep" }, ref: undefined });
  const { ref: stored, shown } = await call("docs", { topic: "a.wide#full" });
  const page = await call("expand_result", { ref: stored, offset: shown });
  assert.ok(page.shown > 1 && JSON.stringify(page).length <= 64 << 10);
});

test("a slow document is used from its copy, which it then replaces", async () => {
  let name = "first";
  const slow = await httpServer(() =>
    sleep(name === "first" ? 0 : 3300, openapi("/", { "/": { get: operation(name) } })),
  );
  const [home, args] = [folder(), ["--api", `s=${slow.origin}/spec`]];
  await cli(["docs", ...args], { home });
  name = "second";
  like(await (await connect(args, { home })).call("doctor", {}), {
    warnings: [{ message: /earlier copy is in use/ }],
  });
  slow.close();
  await eventually(async () =>
    /s\.second/.test((await cli(["docs", "s", ...args], { home })).stdout),
  );
});

test("flat arguments get the same care as nested ones", async () => {
  for (const wrap of [(fields) => fields, (fields) => `{ filter: ${fields} }`]) {
    like(await error(`r.a.echo(${wrap("{ filter: NaN }")})`), {
      code: "RUN_ARGUMENT_NOT_CLONEABLE",
    });
  }
  like(await error("r.a.echo({ '\\ud800': 1 })"), { code: "INVALID_ARGUMENT", field: "\ufffd" });
});
