// Functions and snippets import packages as npm and pnpm install them.
import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { cpSync, existsSync, readFileSync, symlinkSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { test } from "node:test";
import { exportSPKI, generateKeyPair, SignJWT } from "jose";
import jsonwebtoken from "jsonwebtoken";
import { build } from "vite";
import { connect, eventually, folder, like, root, start, write } from "./support/runcell.mjs";
import { request, serve } from "./support/team.mjs";

const server = await serve();

/** Copies packages, with what they depend on, as a flat `npm install` leaves them. */
function install(cwd, names, from = root) {
  for (const name of names) {
    const source = createRequire(join(from, "index.js"))
      .resolve.paths(`${name}/`)
      .map((path) => join(path, name))
      .find((path) => existsSync(path));
    cpSync(source, join(cwd, "node_modules", name), { recursive: true });
    const { dependencies = {} } = JSON.parse(readFileSync(join(source, "package.json")));
    install(cwd, Object.keys(dependencies), source);
  }
  return cwd;
}

function app(files, more) {
  const functions = { replace: { api: { source: { path: "src/api.ts" }, ...more } } };
  const routes = { replace: [{ pattern: "/*", target: { type: "function", name: "api" } }] };
  const site = { replace: { "about.html": "about" } };
  return folder({
    "run402.json": { spec_version: 1, release: { functions, routes, site } },
    ...files,
  });
}

const up = async (cwd) => (await server.command(["up", "-y", "--json"], { cwd })).json;

async function shipped(cwd) {
  const { project, error } = await up(cwd);
  assert.equal(error, undefined);
  return (path, options) => request(project.public_origin, { path, ...options });
}

const lastLog = async (cwd) =>
  (await server.command(["logs", "--json"], { cwd })).json.logs.at(-1).message;

const shop = `import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { etag } from "hono/etag";
import { jwt } from "hono/jwt";
import { logger } from "hono/logger";
import { streamSSE } from "hono/streaming";
import { importSPKI, jwtVerify } from "jose";
import tokens from "jsonwebtoken";
import { createHash } from "node:crypto";
import { order } from "@/orders";
import settings from "../settings.json" with { type: "json" };

const app = new Hono().use(logger());
app.get("/order", etag(), (c) => c.json(order.parse(c.req.query())));
app.get("/me", jwt({ secret: "shared", alg: "HS256" }), (c) => c.json(c.get("jwtPayload")));
app.get("/token", (c) => c.text(tokens.sign({ sub: "cjs" }, "shared")));
app.post("/verify", async (c) => {
  const { payload } = await jwtVerify(await c.req.text(), await importSPKI(settings.key, "ES256"));
  return c.json(payload);
});
app.post("/upload", bodyLimit({ maxSize: 3 << 20 }), async (c) => {
  const file = (await c.req.parseBody()).photo as File;
  return c.json([file.name, file.size, createHash("md5").update(await file.bytes()).digest("hex")]);
});
app.get("/events", (c) => streamSSE(c, async (stream) => {
  for (const data of ["a", "b"]) { await stream.writeSSE({ data }); await stream.sleep(5); }
}));
export default app;
`;

test("an unbundled Hono app with zod, jose and a CommonJS package works", async () => {
  const keys = await generateKeyPair("ES256");
  const cwd = app(
    {
      "package.json": { type: "module" },
      "tsconfig.json": { compilerOptions: { paths: { "@/*": ["./src/*"] } } },
      "settings.json": { key: await exportSPKI(keys.publicKey) },
      "src/api.ts": shop,
      "src/orders.ts": `import { z } from "zod";\n\nexport const order = z.object({ count: z.coerce.number().int() });`,
    },
    { deps: ["hono@^4", "zod"] },
  );
  const get = await shipped(install(cwd, ["hono", "zod", "jose", "jsonwebtoken"]));

  const first = await get("/order?count=2");
  like(first, { text: '{"count":2}', headers: { "content-length": "11" } });
  like(await get("/order?count=2", { headers: { "if-none-match": first.headers.etag } }), {
    status: 304,
  });
  assert.match(await lastLog(cwd), /--> GET \/order\?count=2 .*304 \d+ms$/);

  const token = (await get("/token")).text;
  like(jsonwebtoken.verify(token, "shared"), { sub: "cjs" });
  like((await get("/me", { headers: { authorization: `Bearer ${token}` } })).json, { sub: "cjs" });
  like(await get("/me", { headers: { authorization: `Bearer ${token.slice(0, -4)}AAAA` } }), {
    status: 401,
  });

  const signed = (key) => new SignJWT({ sub: "es" }).setProtectedHeader({ alg: "ES256" }).sign(key);
  like(await get("/verify", { method: "POST", body: await signed(keys.privateKey) }), {
    text: '{"sub":"es"}',
  });
  const forged = await signed((await generateKeyPair("ES256")).privateKey);
  like(await get("/verify", { method: "POST", body: forged }), { status: 500 });

  async function upload(bytes, headers) {
    const form = new FormData();
    form.set("photo", new Blob([bytes]), "é.jpg");
    const encoded = new Response(form);
    const body = new Uint8Array(await encoded.arrayBuffer());
    return get("/upload", {
      method: "POST",
      body,
      headers: { ...Object.fromEntries(encoded.headers), ...headers },
    });
  }
  const photo = randomBytes(2 << 20);
  assert.deepEqual((await upload(photo)).json, [
    "é.jpg",
    2 << 20,
    createHash("md5").update(photo).digest("hex"),
  ]);
  like(await upload(Buffer.alloc((3 << 20) + 1), { "transfer-encoding": "chunked" }), {
    status: 413,
  });

  like(await get("/events"), {
    text: "data: a\n\ndata: b\n\n",
    headers: { "content-type": "text/event-stream" },
  });
  like(await get("/about"), { text: "about" });
  like(await get("/nothing"), { status: 404, text: "404 Not Found" });
});

test("pnpm's links, both kinds of module, and what a package never uses", async () => {
  const store = (name) => `node_modules/.pnpm/${name}@1.0.0/node_modules`;
  const cwd = app({
    "src/api.ts": `import modern, { count } from "modern"; import old, { named } from "old";
      export default async () => Response.json([modern(), count, old(), named, require("modern/data"), (await import("./late.js")).late]);`,
    "src/late.ts": "export const late: string = import.meta.url;",
    [`${store("modern")}/modern/package.json`]: {
      type: "module",
      exports: { ".": { node: "./node.js", default: "./index.js" }, "./data": "./data.json" },
    },
    [`${store("modern")}/modern/index.js`]: `import { readFileSync } from "node:fs"; import inner from "old";
      export const count = await Promise.resolve(1);
      export default () => { try { readFileSync("a") } catch (error) { return [inner.named, error.message.slice(0, 24)] } };`,
    [`${store("modern")}/modern/data.json`]: "\ufeff[7]",
    [`${store("old")}/old/package.json`]: { main: "lib", browser: { "./lib/native.js": false } },
    [`${store("old")}/old/lib/index.js`]: `exports.__esModule = true; exports.named = "named"; const cycle = require("./cycle");
      let optional; try { require("optional") } catch (error) { optional = error.code }
      const net = require("net"); exports.default = () => [cycle.seen, optional, require("./native")];`,
    [`${store("old")}/old/lib/cycle.js`]:
      'const process = 1; exports.seen = require("./index").named;',
    [`${store("old")}/old/lib/native.js`]: 'require("./addon.node");',
  });
  for (const name of ["modern", "old"])
    symlinkSync(join(cwd, store(name), name), join(cwd, "node_modules", name));
  symlinkSync(join(cwd, store("old"), "old"), join(cwd, store("modern"), "old"));
  const get = await shipped(cwd);
  assert.deepEqual((await get("/")).json, [
    ["named", "node:fs is not available"],
    1,
    ["named", "MODULE_NOT_FOUND", {}],
    "named",
    [7],
    "file:///src/late.ts",
  ]);
});

test("an app imports its siblings in a workspace, and no loose file there", async () => {
  const top = folder({
    "package.json": { workspaces: ["*"] },
    "loose.json": { key: "MARKER" },
    "lib/package.json": { main: "index.ts" },
    "lib/index.ts": 'export { default } from "hoisted";',
    "node_modules/hoisted/index.js": 'module.exports = "shared";',
  });
  symlinkSync(join(top, "lib"), join(top, "node_modules/lib"));
  const cwd = join(top, "app");
  const source = (from) => ({
    "src/api.ts": `import it from "${from}"; export default () => Response.json(it);`,
  });
  cpSync(app(source("lib")), cwd, { recursive: true });
  const get = await shipped(cwd);
  like(await get("/"), { text: '"shared"' });
  write(cwd, source("../../loose.json"));
  like((await up(cwd)).error, { message: /not a module in the app's folder/ });
});

test("an import that cannot work is refused before anything ships, with what to do", async () => {
  const outside = folder({ "secret.json": { key: "MARKER" } });
  const using = (specifier) => ({
    "src/api.ts": `import it from "${specifier}"; export default () => Response.json(it);`,
  });
  const installed = {
    "node_modules/ms/package.json": { version: "2.0.0" },
    "node_modules/ms/index.js": 'require("gone")',
  };
  for (const [cwd, message] of [
    [
      app(using("@scope/gone/part")),
      /src\/api.ts imports `@scope\/gone\/part`.*`npm install @scope\/gone`/,
    ],
    [
      app({ ...using("ms"), ...installed }),
      /node_modules\/ms\/index.js imports `gone`.*`npm install gone`/,
    ],
    [
      app({ ...using("ms"), ...installed }, { deps: ["ms@^3"] }),
      /2.0.0 is installed. Run `npm install ms@\^3`/,
    ],
    [app(using("node:fs")), /Use `r.assets` or `r.sql`/],
    [app(using(join(outside, "secret.json"))), /not a module in the app's folder/],
    [
      app({ ...using("../.env.json"), ".env.json": { key: "MARKER" } }),
      /not a module in the app's folder/,
    ],
    [
      app({ ...using("./b.js"), "src/b.ts": "\nexport const other = 1" }),
      /src\/api.ts: .*export named 'default'/,
    ],
  ]) {
    like((await up(cwd)).error, { code: /INVALID_SPEC|UNSUPPORTED_FEATURE/, message });
  }
});

test("a stack names the original file and line, through a source map too", async () => {
  const thrower = "type A = 1;\n\nexport function fail(): never {\n  throw new Error('deep');\n}\n";
  for (const sourcemap of [true, "inline"]) {
    const cwd = app({
      "lib/fail.ts": thrower,
      "src/api.ts":
        'import { fail } from "../dist/fail.js";\n\nexport default () => { try { fail() } catch (error) { return new Response(error.stack) } };',
    });
    const lib = { entry: "lib/fail.ts", formats: ["es"], fileName: () => "fail.js" };
    await build({ root: cwd, logLevel: "silent", build: { lib, sourcemap } });
    const get = await shipped(cwd);
    assert.match(
      (await get("/")).text,
      /^Error: deep\n.*\(lib\/fail.ts:4:\d+\)\n.*src\/api.ts:3:30/,
    );
  }
});

test("[packages] dir offers its packages to snippets and inline functions, and nothing else", async () => {
  const outside = folder({ "index.js": 'module.exports = "MARKER"' });
  const packages = install(
    folder({
      "package.json": { dependencies: { zod: "4", nanoid: "5" } },
      "own.json": { key: "MARKER" },
      "node_modules/mode/package.json": { type: "module" },
      "node_modules/mode/index.js": "export default process.env.NODE_ENV ?? 'unset'",
    }),
    ["zod", "nanoid"],
  );
  symlinkSync(outside, join(packages, "node_modules/linked"));
  const agent = await connect(["--allow-writes"], {
    config: `[packages]\ndir = ${JSON.stringify(packages)}`,
  });
  const code = `import { z } from "zod"; import mode from "mode";
    [z.number().safeParse("a").success, require("nanoid").nanoid().length, mode, typeof process]`;
  assert.deepEqual(await agent.value(code), [false, 21, "production", "undefined"]);
  for (const topic of [undefined, "javascript"]) {
    assert.match(
      JSON.stringify(await agent.call("docs", { topic })),
      /can import: nanoid \d[\d.]+, zod 4/,
    );
  }

  const refusal = async (specifier) =>
    (await agent.error(`require(${JSON.stringify(specifier)})`)).message.replace(specifier, "");
  assert.equal(await refusal("./own.json"), await refusal("./none.json"));
  assert.equal(await refusal(join(outside, "index.js")), await refusal(join(outside, "none.js")));
  assert.match(await refusal(`./${"a/".repeat(8000)}x`), /512 bytes and 40 steps/);
  const flood =
    'for (let i = 0; ; i++) try { require("none" + i) } catch ({ message }) { if (/thousand/.test(message)) return i }';
  assert.ok((await agent.value(flood)) < 2000);
  assert.match(await refusal("linked"), /not installed/);
  assert.match(await refusal("mode/../../own.json"), /no such module/);

  const { project_id } = await agent.value("r.projects.provision()");
  const source =
    'import { z } from "zod"; export default () => Response.json(z.coerce.number().parse("7"))';
  const deploy = (deps) =>
    agent.call("deploy", { project_id, functions: { replace: { f: { source, deps } } } });
  like((await deploy(["left-pad"])).error, { message: /`npm install left-pad` in the operator's/ });
  assert.equal((await deploy(["zod"])).error, undefined);
  like(await agent.value('r.project().functions.invoke("f")'), { body: 7 });
});

test("up --watch ships each change, outlives a bad one, and shows the logs", async () => {
  const version = (text) => ({ "src/text.ts": `export const text = ${text};` });
  const cwd = app({
    "src/api.ts":
      'import { text } from "./text"; export default () => (console.log("said", text), new Response(text));',
    ...version('"one"'),
  });
  const child = start(["up", "--watch", "--yes"], { cwd });
  let output = "";
  child.stdout.on("data", (chunk) => (output += chunk));
  const [origin] = await eventually(() => output.match(/http:\/\/\S+\.localhost:\d+/));
  like(await request(origin), { text: "one" });
  write(cwd, version("("));
  await eventually(() => child.log.includes("src/text.ts"));
  like(await request(origin), { text: "one" });
  write(cwd, version('"two"'));
  await eventually(async () => (await request(origin)).text === "two");
  await eventually(() => /said one[^]*said two/.test(output));
  child.kill("SIGINT");
  assert.deepEqual(await child.exited, [130, null]);
});
