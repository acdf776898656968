// Requests go as their document says, and a flawed document makes none of them impossible.
import assert from "node:assert/strict";
import { symlinkSync } from "node:fs";
import { test } from "node:test";
import { cli, connect, folder, like } from "./support/runcell.mjs";
import { body, httpServer, openapi, operation, parameter } from "./support/servers.mjs";

const PNG = "new Uint8Array([0x89, 0x50, 0x4e, 0x47, 13, 10, 26, 10])";
const api = await httpServer();
const uploads = await httpServer();
const string = { type: "string" };
const strings = { type: "array", items: string };
const offering = (content) => ({ requestBody: { content } });
const form = (type, properties, encoding) =>
  offering({ [type]: { schema: { type: "object", properties }, encoding } });

const securitySchemes = {
  legacy: { type: "apiKey", in: "query", name: "key" },
  header: { type: "apiKey", in: "header", name: "X-Key" },
  bearer: { type: "http", scheme: "bearer" },
  oauth: { type: "oauth2", flows: {} },
};
const secured = (name, security) => ({ [`/${name}`]: { get: operation(name, [], { security }) } });
const document = openapi(
  `${api.origin}/v1`,
  {
    ...secured("usual"),
    ...secured("either", [{ legacy: [] }, { bearer: [] }]),
    ...secured("byHeader", [{ header: [] }]),
    ...secured("byQuery", [{ legacy: [] }]),
    ...secured("open", []),
    "/newer": { servers: [{ url: `${api.origin}/v2` }], get: operation("newer") },
    "/files": { post: operation("upload", [], { servers: [{ url: uploads.origin }] }) },
    "/django": {
      post: operation(
        "django",
        [],
        offering(
          Object.fromEntries(
            ["application/x-www-form-urlencoded", "multipart/form-data"].map((type) => [
              type,
              { schema: { properties: { scan: { type: "string", format: "uri" } } } },
            ]),
          ),
        ),
      ),
    },
    "/any": {
      put: operation(
        "any",
        [],
        offering({
          "application/xml": { schema: { type: "object" } },
          "application/json": { schema: { type: "object", properties: { note: string } } },
          "multipart/form-data": {
            schema: { properties: { file: { type: "string", format: "binary" } } },
          },
          "text/plain": { schema: string },
          "image/jpeg": {},
          "image/png": {},
        }),
      ),
      post: operation("lines", [], body({}, "application/x-ndjson")),
    },
    "/parts": {
      post: operation(
        "parts",
        [],
        form(
          "multipart/form-data",
          {
            picture: { $ref: "#/components/schemas/Picture" },
            ids: strings,
            tags: strings,
            coded: { type: "string", contentEncoding: "base64" },
          },
          { ids: { contentType: "application/json" }, tags: { style: "form", explode: false } },
        ),
      ),
      put: operation(
        "fields",
        [],
        form(
          "application/x-www-form-urlencoded",
          {},
          { meta: { contentType: "application/json" }, to: { allowReserved: true } },
        ),
      ),
    },
    "/find": {
      get: operation("find", [
        parameter("path", "query", string, { allowReserved: true }),
        parameter("cursor", "query", string),
      ]),
      post: operation("save", [], body({ type: "object", properties: { content: string } })),
      query: operation("ask", [], body({ type: "object", properties: { cursor: string } })),
      additionalOperations: { COPY: operation("copy") },
    },
    "/whole": {
      get: operation("whole", [
        {
          name: "all",
          in: "querystring",
          content: { "application/x-www-form-urlencoded": { schema: { type: "object" } } },
        },
      ]),
    },
    "/rpc?Action=List": { get: operation("rpc") },
    "/things/{id}": { get: operation("thing") },
  },
  {
    openapi: "3.2.0",
    security: [{ oauth: [] }],
    components: {
      securitySchemes,
      schemas: { Picture: { type: "string", contentMediaType: "image/png" } },
    },
  },
);
const swagger = {
  swagger: "2.0",
  paths: {
    "/up": {
      post: operation(
        "up",
        [
          { name: "tags", in: "formData", ...strings },
          { name: "ids", in: "formData", ...strings, collectionFormat: "multi" },
        ],
        { consumes: ["multipart/form-data"] },
      ),
    },
    "/pod": {
      patch: operation("patch", [{ name: "body", in: "body", schema: { type: "object" } }], {
        consumes: ["application/json-patch+json", "application/merge-patch+json"],
      }),
    },
  },
};
const home = folder({ "a.json": document, "old.json": swagger });
const config = `[api.a]
spec = "a.json"
base_url = "${api.origin}/v1"
auth = { token = "plain-token" }
servers = { "${uploads.origin}" = "${uploads.origin}/up" }
[api.old]
spec = "old.json"
base_url = "${api.origin}"`;
const { value, error } = await connect(["--allow-writes"], { home, config });

async function sent(code, server = api) {
  await value(code);
  return server.requests.at(-1);
}

async function parts(code) {
  const { body: text, headers } = await sent(code);
  return new Response(Buffer.from(text, "latin1"), { headers }).formData();
}

async function refused(code, expected) {
  const before = api.requests.length;
  like(await error(code), { code: "INVALID_ARGUMENT", ...expected });
  assert.equal(api.requests.length, before);
}

test("the token goes where the operation's own scheme says, and a URL is the last choice", async () => {
  const bearer = { authorization: "Bearer plain-token", "x-key": undefined };
  like(await sent("r.a.usual()"), { url: "/v1/usual", headers: bearer });
  like(await sent("r.a.either()"), { url: "/v1/either", headers: bearer });
  like(await sent("r.a.byHeader()"), {
    headers: { authorization: undefined, "x-key": "plain-token" },
  });
  like(await sent("r.a.byQuery()"), {
    url: "/v1/byQuery?key=plain-token",
    headers: { authorization: undefined },
  });
  like(await sent("r.a.open()"), { url: "/v1/open", headers: { authorization: undefined } });
});

test("an operation's own server holds beside base_url, and `servers` confirms another host", async () => {
  like(await sent("r.a.newer()"), { url: "/v2/newer" });
  like(await sent("r.a.upload()", uploads), {
    url: "/up/files",
    headers: { authorization: "Bearer plain-token" },
  });
});

test("the media type is the one that fits the body", async () => {
  const types = [
    ["{ note: 'a' }", /^application\/json$/],
    [`{ file: ${PNG} }`, /^multipart\/form-data/],
    ["'words'", /^text\/plain$/],
    ["'<note/>'", /^application\/xml$/],
    [PNG, /^image\/png$/],
  ];
  for (const [given, type] of types)
    like(await sent(`r.a.any({ body: ${given} })`), { headers: { "content-type": type } });
  like(await sent("r.a.lines({ body: [{ a: 1 }, 2] })"), { body: '{"a":1}\n2\n' });
  like(await sent("r.old.patch({ body: { a: 1 } })"), {
    headers: { "content-type": /merge-patch/ },
  });
  like(await sent("r.old.patch({ body: [] })"), { headers: { "content-type": /json-patch/ } });
});

test("bytes go as a file where the document describes the field as the file's URL", async () => {
  like((await parts(`r.a.django({ body: { scan: ${PNG} } })`)).get("scan"), { size: 8 });
  const named = await parts(`r.a.django({ body: { scan: { filename: "a.png", data: ${PNG} } } })`);
  like(named.get("scan"), { name: "a.png" });
  like(await sent("r.a.django({ body: { scan: 'a:b' } })"), { body: "scan=a%3Ab" });
});

test("a form's fields are written as their encodings say", async () => {
  const data = await parts(
    `r.a.parts({ body: { picture: ${PNG}, ids: ["1", "2"], tags: ["a b", "c"], coded: new Uint8Array([1]) } })`,
  );
  like(data.get("picture"), { type: "image/png", size: 8 });
  assert.deepEqual(
    ["ids", "tags", "coded"].map((name) => data.getAll(name)),
    [['["1","2"]'], ["a b,c"], ["AQ=="]],
  );
  const old = await parts("r.old.up({ body: { tags: ['a', 'b'], ids: ['1', '2'] } })");
  assert.deepEqual([old.getAll("tags"), old.getAll("ids")], [["a,b"], ["1", "2"]]);
  like(await sent("r.a.fields({ body: { meta: { a: 1 }, to: 'a@b/c' } })"), {
    body: "meta=%7B%22a%22%3A1%7D&to=a@b/c",
  });
});

test("allowReserved leaves what is safe to leave", async () => {
  like(await sent("r.a.find({ path: 'a/b:c,%2F 100%&x=1#+' })"), {
    url: "/v1/find?path=a/b:c,%2F%20100%25%26x=1%23%2B",
  });
});

test("OpenAPI 3.2's methods and whole queries work", async () => {
  like(await sent("r.a.ask({ body: { cursor: 'a' } })"), {
    method: "QUERY",
    body: '{"cursor":"a"}',
  });
  like(await sent("r.a.copy()"), { method: "COPY" });
  like(await sent("r.a.whole({ all: { a: 1, b: ['x', 'y'] } })"), { url: "/v1/whole?a=1&b=x&b=y" });
});

test("null leaves an optional parameter out, but not a field of a write", async () => {
  like(await sent("r.a.find({ cursor: null })"), { url: "/v1/find" });
  like(await sent("r.a.ask({ body: { cursor: null } })"), { body: "{}" });
  await refused("r.a.save({ body: { content: null } })", { field: "body.content" });
});

test("a refusal names the option that gets past it", async () => {
  await refused("r.a.find({ plan: 'free' })", { message: /\{ query: / });
  like(await sent("r.a.find({}, { query: { plan: 'a&b', in: [1, 2], at: new Date(0) } })"), {
    url: "/v1/find?plan=a%26b&in=1&in=2&at=1970-01-01T00%3A00%3A00.000Z",
  });
  await refused("r.a.save({ body: { content: {} } })", { message: /validate: false/ });
  like(await sent("r.a.save({ body: { content: {} } }, { validate: false })"), {
    body: '{"content":{}}',
  });
  like(await sent("r.a.copy({ body: [1] }, { validate: false })"), { body: "[1]" });
  like(await sent("r.a.save({ body: 'a,b' }, { content_type: 'text/csv' })"), {
    body: "a,b",
    headers: { "content-type": "text/csv" },
  });
});

test("no option replaces a credential, changes the path or overrides the method", async () => {
  const form = "content_type: 'application/x-www-form-urlencoded'";
  const attempts = [
    "r.a.byQuery({}, { query: { key: 'mine' } })",
    "r.a.usual({}, { query: { access_token: 'mine' } })",
    "r.a.usual({}, { query: { _METHOD: 'DELETE' } })",
    "r.a.usual({}, { query: { '.method': ['DELETE'] } })",
    "r.a.rpc({}, { query: { action: 'Delete' } })",
    "r.a.find({ path: 'a;_method=DELETE' })",
    "r.a.whole({ all: { _method: 'DELETE' } })",
    "r.a.thing({ id: '..' }, { validate: false })",
    "r.a.thing({}, { validate: false })",
    "r.a.usual({ lost: 1 }, { validate: false })",
    "r.a.save({ body: { _method: 'DELETE' } })",
    `r.a.save({ body: '%5Fmethod=DELETE' }, { ${form} })`,
    "r.a.parts({ body: { _method: 'DELETE' } })",
    "r.a.save({ body: 'x' }, { content_type: 'a/b\\r\\nx-http-method: DELETE' })",
  ];
  for (const code of attempts) await refused(code);
});

const split = {
  "openapi.yaml": `openapi: 3.1.0\nservers: [{ url: "${api.origin}" }]\npaths:\n  /items: { $ref: paths/items.yaml }\n  /out: { get: { $ref: ../outside.yaml } }\ncomponents: { $ref: "my parts.json" }`,
  "paths/items.yaml": "post: { $ref: create.yaml }",
  "paths/create.yaml": `operationId: create\nrequestBody: { content: { application/json: { schema: { $ref: "../openapi.yaml#/components/schemas/Item" } } } }`,
  "my parts.json": `\ufeff${JSON.stringify({ schemas: { Item: { properties: { size: { $ref: "#/schemas/Size" } } }, Size: { type: "integer" } } })}`,
};

async function checkSplit({ value: valueOf, error: errorOf }) {
  like(await valueOf("r.s.create({ body: { size: 1 } })"), { url: "/items" });
  like(await errorOf("r.s.create({ body: { size: 'x' } })"), { field: "body.size" });
}

test("a document in several files is read, within its folder", async () => {
  const inside = Object.entries(split).map(([name, text]) => [`api/${name}`, text]);
  const place = folder({ ...Object.fromEntries(inside), "outside.yaml": "operationId: out" });
  symlinkSync(`${place}/outside.yaml`, `${place}/api/link.yaml`);
  const server = await connect(["--allow-writes", "--api", `s=${place}/api/openapi.yaml`]);
  await checkSplit(server);
  like(await server.error("r.s.getOut()"), {
    message: /outside\.yaml could not be read: it is outside the document's folder/,
  });
});

test("a document in several files behind a sign-in page is fetched with the credential", async () => {
  const host = await httpServer(({ path, query, send }) => {
    if (path === "/login") return send(200, "<html>", { "content-type": "text/html" });
    if (query.get("key") !== "doc-MARKER") return send(302, "", { location: "/login" });
    const text = split[decodeURIComponent(path.slice("/spec/".length))];
    send(text ? 200 : 404, text);
  });
  const settings = `[api.s]\nspec = "${host.origin}/spec/openapi.yaml"\nquery = { key = "doc-MARKER" }\nwrites = true`;
  const server = await connect([], { config: settings });
  await checkSplit(server);
  host.close();
  like(await cli(["docs", "s.create"], { home: server.home }), { stdout: /size\?: Size/ });
});

test("a client's secret is form-encoded in its Basic header", async () => {
  const issuer = await httpServer(() => ({ access_token: "issued-token" }));
  const auth = `auth = { client_id = "a b", client_secret = "x+y/z=long", token_url = "${issuer.origin}" }`;
  await (
    await connect([], { config: `[api.a]\nspec = "${home}/a.json"\n${auth}` })
  ).value("r.a.usual()");
  assert.equal(atob(issuer.requests[0].headers.authorization.slice(6)), "a+b:x%2By%2Fz%3Dlong");
});
