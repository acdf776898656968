// MCP servers as sources.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { cli, connect, descendants, eventually, folder, like, root } from "./support/runcell.mjs";
import { daemon, freePort } from "./support/servers.mjs";

const program = (name, script, ...args) =>
  `[mcp.${name}]\ncommand = "node"\nargs = ${JSON.stringify([script, ...args])}\n`;
const official = (name) =>
  `${root}/node_modules/@modelcontextprotocol/server-${name}/dist/index.js`;
const mail = `${program("mail", `${root}/tests/support/mail-server.mjs`)}env = { KEY = "\${KEY}", PLAIN = "shown" }\n`;
const dead = `[mcp.absent]\ncommand = "no-such-program"\n${program("crash", "-e", "console.error('no licence'); process.exit(3)")}`;
const server = await connect([], {
  config: mail + dead,
  env: { KEY: "mail-MARKER-key", OTHER: "not-for-mail" },
});
const { value, error, call } = server;

test("a source starts at its first use", async () => {
  assert.deepEqual(
    descendants(server.pid).filter(({ name }) => !/^(runcell|exe)/.test(name)),
    [],
  );
  like(server.client.getInstructions(), /absent, crash, mail/);
});

test("awkward names are all callable and distinct", async () => {
  const names = ["send-mail", "send_mail", "delete", "then", "検索"];
  assert.deepEqual(
    await value(`Promise.all(${JSON.stringify(names)}.map((name) => r.mail[name]()))`),
    names,
  );
});

test("text is parsed when it is an object or an array, and an error throws", async () => {
  assert.deepEqual(
    await value("[await r.mail.list(), await r.mail.plain(), typeof (await r.mail.big()).id]"),
    [[1, 2], "42 is the answer", "bigint"],
  );
  assert.deepEqual(
    await value(
      "try { await r.mail.fail() } catch (e) { [e instanceof Error, e.code, e.message, e.body] }",
    ),
    [true, "UPSTREAM_ERROR", "no such mailbox", { box: "x" }],
  );
  like(await error("r.mail.unmarked()"), { code: "WRITE_NOT_ALLOWED" });
});

test("an image in a reply reaches the client", async () => {
  const { content } = await server.client.callTool({
    name: "run",
    arguments: { code: "r.mail.image()" },
  });
  assert.deepEqual(content[1], { type: "image", data: "iVBORw==", mimeType: "image/png" });
});

test("a program gets its own environment, and its credentials are redacted", async () => {
  like(await value("r.mail.environment()"), {
    KEY: "[runcell:redacted]",
    PLAIN: "shown",
    OTHER: undefined,
    RUNCELL_HOME: undefined,
    PATH: /./,
  });
});

test("r and docs follow a changed list", async () => {
  await value("r.mail.grow()");
  await eventually(async () => (await server.run("r.mail.grown()")).value === "new");
  like(await call("docs", { topic: "mail" }), { text: /mail\.grown/ });
});

test("a source that dies is started again, and one that never starts says why", async () => {
  like(await error("r.mail.die()"), {
    code: "UPSTREAM_ERROR",
    message: /`mail` ended during the call/,
  });
  assert.deepEqual(await value("r.mail.list()"), [1, 2]);
  like(await error("r.absent.x()"), { message: /could not run `no-such-program`/ });
  like(await error("r.crash.x()"), { message: /did not start.*no licence/ });
});

test("the official filesystem and everything servers work, over stdio and HTTP", async () => {
  const [files, port] = [folder({ "a.txt": "alpha" }), await freePort()];
  daemon("node", [official("everything"), "streamableHttp"], {
    env: { ...process.env, PORT: port },
  });
  await eventually(() => fetch(`http://127.0.0.1:${port}/`));
  const real = await connect(
    [
      "--mcp",
      `web=http://127.0.0.1:${port}/mcp`,
      "--mcp",
      `all=node '${official("everything")}'`,
      "--allow-writes",
    ],
    {
      config: program("files", official("filesystem"), files),
    },
  );
  like(
    await real.value("Promise.all([r.all.getSum({ a: 1, b: 2 }), r.web.echo({ message: 'hi' })])"),
    [/3/, /hi/],
  );
  like(await real.error("r.all.getSum({ a: 1, c: 2 })"), { code: "INVALID_ARGUMENT", field: "c" });
  const copy = (options) =>
    `const { content } = await r.files.readTextFile({ path: "${files}/a.txt" }); r.files.writeFile({ path: "${files}/b.txt", content }, ${options})`;
  like(await real.error(copy("{}")), { code: "CONFIRM_REQUIRED" });
  await real.value(copy("{ confirm: true }"));
  assert.equal(readFileSync(`${files}/b.txt`, "utf8"), "alpha");
  like(await real.call("docs", { search: "directory tree" }), {
    matches: { 0: "files.directoryTree" },
  });
});

test("a denied tool stays denied when another takes its name, and docs show no credential", async () => {
  const guarded = await connect([], {
    config: `${mail}[policy]\ndeny = ["mail.readSecret"]`,
    env: { KEY: "mail-MARKER-key" },
  });
  await guarded.value("r.mail.grow()");
  await eventually(async () => (await guarded.run("r.mail.grown()")).value === "new");
  like(await guarded.error("r.mail.read_secret()"), { code: "POLICY_DENIED" });
  like(await guarded.call("docs", { topic: "mail.list" }), {
    text: /Default: "\[runcell:redacted\]"/,
  });
});

test("a call that is given up is cancelled at its source", async () => {
  like(await server.run("r.mail.slow()", 1), { calls: [{ code: "OUTCOME_UNKNOWN" }] });
  await eventually(async () => (await value("r.mail.list()"))[0] === "cancelled");
});

test("--mcp replaces a section's command with a URL", async () => {
  const { stderr } = await cli(["docs", "a", "--mcp", `a=http://127.0.0.1:${await freePort()}/`], {
    home: folder({ "runcell.toml": program("a", "a.js") }),
  });
  assert.match(stderr, /did not start/);
});
