// OpenAPI and Swagger documents as sources: what goes on the wire, and what comes back.
import assert from "node:assert/strict";
import { test } from "node:test";
import { cli, connect, folder, like } from "./support/runcell.mjs";
import { body, httpServer, openapi, operation, parameter } from "./support/servers.mjs";

const BYTES = Buffer.from([0x89, 0x50, 0xff]);
let busy = 0;
const api = await httpServer(({ path, query, send, headers }) => {
  const page = Number(query.get("page") ?? query.get("offset") ?? 0);
  const routes = {
    "/empty": () => send(204),
    "/bytes": () => send(200, BYTES, { "content-type": "image/png" }),
    "/latin": () =>
      send(200, Buffer.from("café", "latin1"), {
        "content-type": "text/plain; charset=ISO-8859-1",
      }),
    "/big": () =>
      send(200, '\ufeff{"id":9007199254740993,"small":12,"text":"9007199254740993","float":1e300}'),
    "/invalid": () => send(200, "<html>"),
    "/huge": () => send(200, `"${"x".repeat(2 << 20)}"`),
    "/agent": () => send(headers["user-agent"] ? 200 : 403, {}),
    "/busy": () => (busy++ % 3 < 2 ? send(429, {}, { "retry-after": "0" }) : '"free"'),
    "/later": () => send(503, {}, { "retry-after": "3600" }),
    "/linked": () =>
      send(
        200,
        [page * 2, page * 2 + 1],
        page < 2 && {
          link: `</linked?page=9>; rel="last", </linked?page=${page + 1}>; rel="next"`,
        },
      ),
    "/totals": () => ({ items: [0, 1, 2, 3, 4].slice(page, page + 2), total: 5 }),
    "/tokens": () => ({ items: [0], meta: { nextPageToken: "a" } }),
    "/offsets": () => ({ warnings: [], items: [page], has_more: page < 2, next_offset: page + 1 }),
    "/moved": () => send(307, "", { location: "/agent" }),
    "/v3/spec.json": () => openapi("/v3", { "/here": { get: operation("here") } }),
  };
  return routes[path]?.();
});

const strings = { type: "array", items: { type: "string" } };
const ref = (name) => ({ $ref: `#/components/schemas/${name}` });
const binary = { type: "string", format: "binary" };
const document = openapi(
  api.origin,
  {
    ...Object.fromEntries(
      [
        "empty",
        "bytes",
        "latin",
        "big",
        "invalid",
        "huge",
        "agent",
        "later",
        "linked",
        "moved",
      ].map((name) => [`/${name}`, { get: operation(name) }]),
    ),
    "/busy": { get: operation("busy"), post: operation("busyWrite") },
    "/totals": { get: operation("totals", [parameter("offset", "query", { type: "integer" })]) },
    "/tokens": { get: operation("tokens") },
    "/offsets": { get: operation("offsets", [parameter("offset", "query", { type: "integer" })]) },
    "/find": {
      get: operation(
        "records/find-all",
        [
          parameter("tag", "query", strings, { explode: false }),
          parameter("any", "query", strings),
          parameter("filter", "query", { type: "object" }, { style: "deepObject" }),
          parameter("day", "query", { type: "string", format: "date" }),
          parameter("since", "query", { type: "string", format: "date-time" }),
          parameter("n", "query", { type: "integer" }),
          parameter("state", "query", { type: "string", enum: ["open", "shut"] }),
          parameter("X-Trace", "header", { type: "string" }),
          parameter("theme", "cookie", { type: "string" }),
          {
            name: "where",
            in: "query",
            content: { "application/json": { schema: { type: "object" } } },
          },
        ],
        { summary: "Ends */ a comment, has a ` and\n```\na fence" },
      ),
    },
    "/records/{id}": {
      parameters: [parameter("id", "path", { type: "string" }, { required: true })],
      get: { responses: {} },
      put: operation(
        "putRecord",
        [],
        body({
          allOf: [
            ref("A"),
            {
              properties: {
                note: { type: ["string", "null"] },
                blob: { type: "string", format: "byte" },
              },
            },
          ],
        }),
      ),
    },
    "/free": { post: operation("free", [], body({ type: "object", properties: {} })) },
    "/tree": { post: operation("tree", [], body(ref("Node"))) },
    "/raw": { put: operation("raw", [], body(binary, "application/octet-stream")) },
    "/form": {
      post: operation("form", [], body({ type: "object" }, "application/x-www-form-urlencoded")),
    },
    "/upload": {
      post: operation(
        "upload",
        [],
        body({ properties: { file: binary, note: { type: "string" } } }, "multipart/form-data"),
      ),
    },
    "/broken": { get: operation("broken", [{ $ref: "#/nowhere" }]), post: { operationId: 5 } },
  },
  {
    components: {
      schemas: {
        A: {
          type: "object",
          required: ["id", "made"],
          properties: { id: { type: "integer" }, made: { type: "string", readOnly: true } },
        },
        Node: {
          type: "object",
          properties: {
            name: { type: "string", nullable: true },
            children: { type: "array", items: ref("Node") },
          },
        },
      },
    },
  },
);
const swagger = {
  swagger: "2.0",
  host: new URL(api.origin).host,
  schemes: ["http"],
  basePath: "/v2",
  definitions: {
    Pet: { type: "object", required: ["name"], properties: { name: { type: "string" } } },
  },
  paths: {
    "/pets": {
      get: operation("list", [
        { name: "tags", in: "query", ...strings },
        { name: "ids", in: "query", ...strings, collectionFormat: "multi" },
      ]),
      post: operation("add", [
        { name: "pet", in: "body", required: true, schema: { $ref: "#/definitions/Pet" } },
      ]),
      put: operation("rename", [{ name: "name", in: "formData", type: "string", required: true }]),
      patch: operation("photo", [{ name: "file", in: "formData", type: "file" }]),
    },
  },
};
const files = folder({
  "a.json": document,
  "old.json": swagger,
  "relative.json": openapi("/v3", { "/here": { get: operation("here") } }),
  "variables.json": {
    ...openapi("", { "/here": { get: operation("here") } }),
    servers: [{ url: `${api.origin}/{v}`, variables: { v: { default: "v9" } } }],
  },
  "broken.json": '{"openapi": "3.0.0",\n"paths": {,}}',
});
const sources = ["a", "old", "relative", "variables", "broken", "missing"].flatMap((name) => [
  "--api",
  `${name}=${files}/${name}.json`,
]);
const server = await connect(
  [...sources, "--api", `fetched=${api.origin}/v3/spec.json`, "--allow-writes"],
  { config: "[limits]\nreply_mb = 1" },
);
const { value, error, call } = server;

async function refused(code, expected) {
  const before = api.requests.length;
  like(await error(code), { code: "INVALID_ARGUMENT", ...expected });
  assert.equal(api.requests.length, before);
}

test("parameters are written in their styles", async () => {
  const sent =
    await value(`r.a.records.findAll({ tag: ["a", "b,c"], any: ["x", "y"], filter: { eq: "x&y" }, day: new Date(0), since: new Date(0),
    n: 2n ** 63n, "X-Trace": "t 1", theme: "a;b", where: { a: 1 } })`);
  like(sent, {
    url: "/find?tag=a,b%2Cc&any=x&any=y&filter[eq]=x%26y&day=1970-01-01&since=1970-01-01T00%3A00%3A00.000Z&n=9223372036854775808&where=%7B%22a%22%3A1%7D",
    headers: { "x-trace": "t 1", cookie: "theme=a%3Bb" },
  });
});

test("an operation has its camelCase name and its own", async () => {
  like(
    await server.run(
      `await r.a["records/find-all"](); [Object.keys(r.a.records), "getRecordsById" in r.a, "nope" in r.a]`,
    ),
    {
      value: [["findAll"], true, false],
      calls: [{ path: "a.records.findAll" }],
    },
  );
});

test("a path value is one segment, and cannot climb", async () => {
  like(await value(`r.a.getRecordsById({ id: "a/b?c" })`), { url: "/records/a%2Fb%3Fc" });
  for (const args of ['{ id: ".." }', '{ id: "." }', '{ id: "" }', '{ id: "../x" }', "{}"])
    await refused(`r.a.getRecordsById(${args})`, { field: "id" });
});

test("arguments that break the schema name their field and are not sent", async () => {
  await refused("r.a.records.findAll({ tags: [] })", {
    field: "tags",
    message: /It takes: tag, any/,
  });
  await refused("r.a.records.findAll({ state: 'x' })", {
    field: "state",
    message: /"open","shut"/,
  });
  await refused("r.a.records.findAll({ 'X-Trace': 'a\\r\\nb: c' })", { field: "X-Trace" });
  await refused("r.a.tree({ body: { children: [{ children: [{ name: 1 }] }] } })", {
    field: "body.children.0.children.0.name",
  });
  await refused("r.a.getRecordsById('7')", { message: /getRecordsById\(\{ name: value/ });
});

test("every field of a body is shown and sent", async () => {
  like(
    await value(
      `r.a.putRecord({ id: "p", body: { id: 7, note: null, blob: new Uint8Array([1]) } })`,
    ),
    { url: "/records/p", body: '{"id":7,"note":null,"blob":"AQ=="}' },
  );
  like(await value("r.a.free({ body: { any: [1] } })"), {
    body: '{"any":[1]}',
    headers: { "content-type": "application/json" },
  });
  like(await value("r.a.tree({ body: { name: null, children: [{ children: [] }] } })"), {
    method: "POST",
  });
  like(await value("r.a.form({ body: { a: 'x y', b: [1, 2], c: { d: 1 } } })"), {
    body: "a=x%20y&b=1&b=2&c[d]=1",
  });
  like(await call("docs", { topic: "a.putRecord" }), {
    text: /note\?: string \| null.*id: number/s,
  });
  like(await call("docs", { topic: "r.a.tree" }), { text: /children\?: Node\[\]/ });
});

test("bytes stay the same bytes", async () => {
  const [list, raw, multipart, named] = await value(`const bytes = await r.a.bytes();
    [[...bytes], await r.a.raw({ body: bytes }), await r.a.upload({ body: { file: bytes, note: "n" } }),
     await r.a.upload({ body: { file: { filename: 'a"\\n.png', data: bytes, content_type: "image/png" } } })]`);
  assert.deepEqual([list, raw.body], [[...BYTES], BYTES.toString("latin1")]);
  const parts = ({ body: text, headers }) =>
    new Response(Buffer.from(text, "latin1"), { headers }).formData();
  const form = await parts(multipart);
  assert.deepEqual(
    [Buffer.from(await form.get("file").arrayBuffer()), form.get("note")],
    [BYTES, "n"],
  );
  like((await parts(named)).get("file"), { type: "image/png", size: 3 });
});

test("replies are read by their type", async () => {
  assert.deepEqual(
    await value(
      "const big = await r.a.big(); [await r.a.empty(), await r.a.latin(), big, Object.values(big).map((v) => typeof v)]",
    ),
    [
      null,
      "café",
      { id: "9007199254740993", small: 12, text: "9007199254740993", float: 1e300 },
      ["bigint", "number", "string", "number"],
    ],
  );
  like(await value("r.a.bytes({}, { response: true })"), {
    status: 200,
    headers: { "content-type": "image/png" },
    body: { size: 3 },
  });
  like(await error("r.a.invalid()"), { code: "UPSTREAM_ERROR", body: "<html>" });
  like(await error("r.a.huge()"), { code: "REPLY_TOO_LARGE" });
  assert.deepEqual(await value("[await r.a.agent(), await r.a.moved()]"), [{}, {}]);
});

test("reads retry within the deadline, and writes never do", async () => {
  assert.equal(await value("r.a.busy()"), "free");
  like(await error("r.a.later()"), { code: "HTTP_503" });
  like(await error("r.a.busyWrite()"), { code: "HTTP_429" });
  assert.equal(busy, 4);
});

test("paginate follows links and offsets", async () => {
  assert.deepEqual(
    await value(
      "[await Array.fromAsync(r.paginate(r.a.linked)), await Array.fromAsync(r.paginate(r.a.offsets, {}))]",
    ),
    [
      [0, 1, 2, 3, 4, 5],
      [0, 1, 2],
    ],
  );
  assert.deepEqual(
    await value(
      "[await Array.fromAsync(r.paginate(r.a.totals)), await Array.fromAsync(r.paginate(r.a.totals, { offset: 2 }))]",
    ),
    [
      [0, 1, 2, 3, 4],
      [2, 3, 4],
    ],
  );
  assert.match(
    await value("Array.fromAsync(r.paginate(r.a.tokens)).catch((error) => error.message)"),
    /Page it by hand/,
  );
  await refused("for await (const item of r.paginate(r.a.free, {}));", { message: /only reads/ });
});

test("Swagger 2.0 works as OpenAPI 3 does", async () => {
  like(await value("r.old.list({ tags: ['a', 'b'], ids: ['1', '2'] })"), {
    url: "/v2/pets?tags=a,b&ids=1&ids=2",
  });
  like(await value("r.old.add({ body: { name: 'Rex' } })"), { body: '{"name":"Rex"}' });
  like(await value("r.old.rename({ body: { name: 'é' } })"), { body: "name=%C3%A9" });
  like(await value("r.old.photo({ body: { file: new Uint8Array([255]) } })"), {
    body: /filename="file".*\r\n\r\nÿ\r\n/s,
  });
  await refused("r.old.add({ body: {} })", { field: "body.name" });
});

test("servers resolve against the document, and their variables take their defaults", async () => {
  like(await value("[await r.fetched.here(), await r.variables.here()]"), [
    { url: "/v3/here" },
    { url: "/v9/here" },
  ]);
  like(await error("r.relative.here()"), { message: /Set `base_url` under \[api\.relative\]/ });
});

test("a broken document or operation names its cause, and the rest work", async () => {
  like(await error("r.broken.x()"), { code: "UPSTREAM_ERROR", message: /broken\.json.*line 2/ });
  like(await error("r.missing.x()"), { message: /missing\.json.*No such file/ });
  like(await error("r.a.broken()"), { message: /a\.broken is malformed.*#\/nowhere/ });
  like(await call("docs", {}), { text: /`a` \| \d+ \| Test.*`broken` \| 0 \| Unavailable/s });
});

test("a summary stays text", async () => {
  const { text } = await call("docs", { topic: "a.records.findAll" });
  assert.equal(text.match(/^```/gm).length, 2);
  like(await cli(["types", "--api", `a=${files}/a.json`]), {
    stdout: /\/\*\* Ends \*\\\/ a comment, has a ` and ``` a fence \*\//,
  });
});

test("a fetched document is kept for when its server is gone", async () => {
  const host = await httpServer(() =>
    openapi(api.origin, { "/agent": { get: operation("agent") } }),
  );
  const [home, args] = [folder(), ["run", "-e", "r.s.agent()", "--api", `s=${host.origin}/spec`]];
  like(await cli(args, { home }), { status: 0 });
  host.close();
  like(await cli(args, { home }), { status: 0 });
  like(await cli(args), { status: 1, stderr: /could not load http/ });
});

test("a config and a document read the same however they were saved", async () => {
  const yaml = `openapi: 3.1.0\ninfo: {title: Café}\nservers:\n  - url: ${api.origin}\npaths:\n  /x:\n    get:\n      operationId: x\n      parameters:\n        - {name: q, in: query, schema: {enum: [no, é]}}\n      responses:\n        200: {description: ok}\n`;
  const json = JSON.stringify(
    openapi(api.origin, {
      "/x": { get: operation("x", [parameter("q", "query", { enum: ["no", "é"] })]) },
    }),
    null,
    1,
  );
  const ways = [
    (text) => text,
    (text) => `\ufeff${text.replaceAll("\n", "\r\n")}`,
    (text) => Buffer.from(`\ufeff${text}`, "utf16le"),
  ];
  for (const save of ways) {
    const config = '[api.y]\nspec = "my specs/é.YML"\n[api.j]\nspec = "my specs/é.json"\n';
    const place = folder({
      "run cell.toml": save(config),
      "my specs/é.YML": save(yaml),
      "my specs/é.json": save(json),
    });
    const { json: result } = await cli([
      "run",
      "--json",
      "--config",
      `${place}/run cell.toml`,
      "-e",
      "[await r.y.x({ q: 'no' }), await r.j.x({ q: 'é' })]",
    ]);
    like(result, { value: [{ url: "/x?q=no" }, { url: "/x?q=%C3%A9" }] });
  }
});
