// `r.workspace`, and the links to its files.
import assert from "node:assert/strict";
import { existsSync, linkSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath, pathToFileURL } from "node:url";
import { cli, connect, execute, folder, like } from "./support/runcell.mjs";
import { httpServer, openapi, operation } from "./support/servers.mjs";
import { serve } from "./support/team.mjs";

const inFolder = (dir, rest = "") => `[workspace]\ndir = ${JSON.stringify(dir)}\n${rest}`;
const linksOf = async ({ client }, code) => {
  const { content } = await client.callTool({ name: "run", arguments: { code } });
  return content.filter(({ type }) => type === "resource_link");
};

test("text, bytes and JSON outlast the process, and are listed and removed", async () => {
  const home = folder();
  const first = await connect([], { home });
  const written = await first.value(`[
    await r.workspace.write("./out/é.csv", "a\\r\\n"),
    await r.workspace.write("b.bin", new Uint8Array([1, 2])),
    await r.workspace.write("c.json", { at: new Date(0), n: 2n ** 60n }),
    await r.workspace.write("empty", ""),
  ]`);
  assert.deepEqual(written.slice(0, 2), [
    { path: "out/é.csv", size: 3 },
    { path: "b.bin", size: 2 },
  ]);
  const { value, error } = await connect([], { home });
  const read = `Promise.all(["out/é.csv", "b.bin", "c.json", "empty"].map((path) => r.workspace.read(path)))`;
  assert.deepEqual(await value(read), [
    "a\r\n",
    { base64: "AQI=", size: 2 },
    { at: "1970-01-01T00:00:00.000Z", n: "1152921504606846976" },
    "",
  ]);
  assert.deepEqual(
    await value(`[...await r.workspace.read("out/é.csv", { raw: true })]`),
    [97, 13, 10],
  );
  like(await value(`r.workspace.list("out")`), {
    dir: join(home, "workspace"),
    files: [{ path: "out/é.csv", size: 3, modified_at: /Z$/ }],
  });
  assert.equal(await value(`r.workspace.read("${home}/workspace/out/é.csv")`), "a\r\n");
  like(await error(`r.workspace.write("a.csv", [{ a: 1 }])`), { message: /CSV\.stringify/ });
  like(await error(`r.workspace.remove("out/é.csv")`), { code: "CONFIRM_REQUIRED" });
  await value(`r.workspace.remove("out/é.csv", { confirm: true })`);
  assert.deepEqual(readdirSync(join(home, "workspace")), ["b.bin", "c.json", "empty"]);
  like(await error(`r.workspace.read("C.json")`), {
    code: "FILE_NOT_FOUND",
    did_you_mean: ["c.json"],
  });
});

test("a file is read as people save it", async () => {
  const dir = folder({
    "bom.JSON": '\ufeff{"a": 1}',
    "loose.json": "{a: 1}",
    "wide.csv": Buffer.from("\ufeffname\r\nZoë\r\n", "utf16le"),
    "excel.csv": Buffer.from("name\r\nZoë\r\n", "latin1"),
  });
  const { value } = await connect([], { config: inFolder(dir) });
  const code = `const { read } = r.workspace;
    [await read("bom.JSON"), await read("loose.json"), CSV.parse(await read("wide.csv")), (await read("excel.csv")).length]`;
  assert.deepEqual(await value(code), [{ a: 1 }, "{a: 1}", [{ name: "Zoë" }], 11]);
});

test("a client reads the files that a run wrote through its links", async () => {
  const agent = await connect();
  const links = await linksOf(
    agent,
    `await r.workspace.write("a #1%.csv", "x"); await r.workspace.write("b.png", new Uint8Array([0]));
     await r.workspace.write("gone", ""); await r.workspace.remove("gone", { confirm: true }); throw 1`,
  );
  like(links, [{ name: "a #1%.csv", mimeType: "text/csv", size: 1 }, { name: "b.png" }]);
  assert.equal(readFileSync(fileURLToPath(links[0].uri), "utf8"), "x");
  const read = (uri) => agent.client.readResource({ uri });
  like(await read(links[0].uri), { contents: [{ text: "x", mimeType: "text/csv" }] });
  like(await read(links[1].uri), { contents: [{ blob: "AA==" }] });
  const outside = pathToFileURL(join(agent.home, "workspace")).href;
  for (const rest of ["/../audit.jsonl", "/..%2Faudit.jsonl", "-2/a"])
    await assert.rejects(read(outside + rest), /workspace/);
});

test("nothing outside the folder is in reach, by any name or link", async () => {
  const outside = folder({ "secret.txt": "MARKER" });
  const dir = folder({ ".env": "MARKER", ".git/config": "MARKER", "own.txt": "" });
  symlinkSync(outside, join(dir, "away"));
  symlinkSync(join(outside, "secret.txt"), join(dir, "soft"));
  symlinkSync(join(outside, "new.txt"), join(dir, "dangling"));
  symlinkSync(".git", join(dir, "git"));
  linkSync(join(outside, "secret.txt"), join(dir, "hard"));
  await execute("mkfifo", [join(dir, "pipe")]);
  const { error, value } = await connect([], { config: inFolder(dir) });
  const names = [
    ".env",
    ".git/config",
    "git/config",
    "away/secret.txt",
    "soft",
    "dangling",
    "hard",
    "pipe",
  ];
  for (const path of [
    ...names,
    `${outside}/secret.txt`,
    "a/../../x",
    "..\\x",
    "a\0b",
    "",
    "own.txt/x",
  ]) {
    for (const call of ["read(path)", "write(path, 'x')"]) {
      const code = `const path = ${JSON.stringify(path)}; r.workspace.${call}`;
      assert.equal((await error(code)).code, "INVALID_ARGUMENT", code);
    }
  }
  like(await error(`r.workspace.remove("away/secret.txt", { confirm: true })`), {
    message: /link/,
  });
  like(await error(`r.workspace.list("away")`), { message: /link/ });
  assert.deepEqual(await value(`(await r.workspace.list()).files.map((file) => file.path)`), [
    "hard",
    "own.txt",
  ]);
  assert.deepEqual(readdirSync(outside), ["secret.txt"]);
  assert.equal(readFileSync(join(outside, "secret.txt"), "utf8"), "MARKER");
});

test("the folder may not hold what runcell trusts", async () => {
  const dir = folder({ "api.json": openapi("http://127.0.0.1:9", {}) });
  const configs = [inFolder("."), inFolder(dir, `[api.a]\nspec = "${dir}/api.json"`)];
  for (const config of configs) {
    const home = folder({ "runcell.toml": config });
    like(await cli(["run", "-e", "1"], { home }), { stderr: /which an agent must not change/ });
  }
});

test("writes stop at the quota, and under --read-only", async () => {
  const dir = folder();
  const { value, error } = await connect([], { config: inFolder(dir, "quota_mb = 1") });
  const write = (name) => `r.workspace.write("${name}", "x".repeat(400_000))`;
  const outcomes = await value(
    `(await Promise.allSettled([${["a", "b", "c"].map(write)}])).map((one) => one.reason?.code).sort()`,
  );
  assert.deepEqual(outcomes, ["STORAGE_FULL", null, null]);
  const [kept] = readdirSync(dir);
  await value(write(kept));
  like(await error(write("deep/d")), { message: /quota of 1 MB/ });
  assert.ok(!existsSync(join(dir, "deep")));
  await value(`await r.workspace.remove("${kept}", { confirm: true }); ${write("d")}`);

  const reader = await connect(["--read-only"], { config: inFolder(dir) });
  like(await reader.error(write("e")), { code: "WRITE_NOT_ALLOWED" });
  assert.equal(await reader.value(`(await r.workspace.read("d")).length`), 400_000);
});

test("on a team server each principal has their own, through the proxy too", async () => {
  const server = await serve();
  const [ada, bob] = [await server.token("admin", "acme"), await server.token("admin", "acme")];
  const proxy = await connect(["--server", server.origin, "--allow-writes"], {
    env: { RUNCELL_TOKEN: ada.token },
  });
  const [{ uri }] = await linksOf(proxy, `r.workspace.write("a b/c.txt", "mine")`);
  assert.equal(uri, "workspace:///a%20b/c.txt");
  like(await proxy.client.readResource({ uri }), { contents: [{ text: "mine" }] });
  const other = await server.connect(bob.token);
  assert.deepEqual(await other.value("r.workspace.list()"), {
    files: [],
    has_more: false,
    next_offset: null,
  });
  await assert.rejects(other.client.readResource({ uri }), /has no/);
});

test("a source named workspace keeps its name", async () => {
  const api = await httpServer(() => ["the source"]);
  const document = openapi(api.origin, { "/": { get: operation("list") } });
  const agent = await connect(["--api", `workspace=${folder({ "w.json": document })}/w.json`]);
  assert.deepEqual(await agent.value("r.workspace.list()"), ["the source"]);
  assert.doesNotMatch((await agent.call("docs", { topic: "workspace" })).text, /workspace\.write/);
});
