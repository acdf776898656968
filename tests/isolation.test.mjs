// One fault stays one fault: a visitor who leaves, a slow project, a busy database, a full disk.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync, rmSync, statfsSync, statSync, writeFileSync } from "node:fs";
import http from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { handler, route } from "./support/hosting-cases.mjs";
import {
  binary,
  connect,
  eventually,
  execute,
  folder,
  like,
  megabytes,
} from "./support/runcell.mjs";
import { daemon, httpServer, openapi, operation, tool } from "./support/servers.mjs";
import { request, serve } from "./support/team.mjs";

const WRITE = "{ allow_write: true }";
const table = { migrations: [{ id: "1", sql: "CREATE TABLE t (v text CHECK (v != 'bad'))" }] };
const routed = (body) => ({
  functions: { replace: { f: handler(body) } },
  routes: { replace: [route("/f", "f")] },
});
const linesOf = (path) =>
  readFileSync(path, "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));

async function app(agent, spec) {
  const { project_id: id } = await agent.value("r.projects.provision()");
  const { urls, error } = await agent.call("deploy", { project_id: id, ...spec });
  assert.equal(error, undefined);
  return { id, url: urls.site };
}

test("a function goes on to its end when its visitor leaves, and when the server stops", async () => {
  const server = await serve();
  const insert = `await r.sql("INSERT INTO t VALUES ('a')", [], ${WRITE});`;
  const agent = await server.connect((await server.token("admin", "local")).token);
  const { url } = await app(agent, {
    database: table,
    ...routed(
      `${insert} await new Promise((done) => setTimeout(done, 1000)); ${insert} return new Response()`,
    ),
  });
  const count = async () =>
    (await server.command(["sql", "SELECT * FROM t", "--json"])).json.row_count;
  const visit = http
    .get({ port: server.port, host: "127.0.0.1", path: "/f", headers: { host: new URL(url).host } })
    .on("error", () => {});
  await eventually(async () => (await count()) > 0);
  visit.destroy();
  await sleep(50);
  server.child.kill("SIGTERM");
  await server.child.exited;
  assert.equal(await count(), 2);
});

test("slow projects leave slots for another's visitors, and for deploys", async () => {
  let release;
  const released = new Promise((resolve) => (release = resolve));
  const slow = await httpServer(() => released);
  const agent = await connect([], {
    config: `[limits]\nconcurrent_functions = 8\n[functions]\nfetch_hosts = ["${new URL(slow.origin).host}"]`,
  });
  const waiting = [];
  for (const held of [4, 6]) {
    const { url } = await app(
      agent,
      routed(`await fetch("${slow.origin}"); return new Response()`),
    );
    waiting.push(...Array.from({ length: 8 }, () => request(`${url}/f`)));
    await eventually(() => slow.requests.length === held);
  }
  const quick = await app(agent, routed("return new Response('quick')"));
  like([await request(`${quick.url}/f`), slow.requests.length], [{ text: "quick" }, 6]);
  release({});
  assert.deepEqual(
    new Set((await Promise.all(waiting)).map(({ status }) => status)),
    new Set([200]),
  );
});

test("a cold file is loaded once, however many ask", async () => {
  const agent = await connect();
  const { url } = await app(agent, {
    site: { replace: { "app.js": randomBytes(1e6).toString("hex") } },
  });
  const read = () => Number(readFileSync(`/proc/${agent.pid}/io`, "utf8").match(/rchar: (\d+)/)[1]);
  const [bytes, memory] = [read(), megabytes(agent.pid, "VmHWM")];
  const get = () => request(`${url}/app.js`, { headers: { "accept-encoding": "gzip" } });
  const replies = await Promise.all(Array.from({ length: 50 }, get));
  like(
    [replies.at(-1).status, read() - bytes, megabytes(agent.pid, "VmHWM") - memory],
    [200, (more) => more < 4e6, (more) => more < 40],
  );
});

test("a busy database is not the SQL's fault, and a failed write gives its log back", async () => {
  const agent = await connect();
  const { id } = await app(agent, { database: table });
  const file = join(agent.home, "databases", `${id}.db`);
  const hold =
    "import sqlite3, sys, time; db = sqlite3.connect(sys.argv[1]); db.execute('BEGIN IMMEDIATE'); print(flush=True); time.sleep(60)";
  const holder = daemon(tool("python"), ["-c", hold, file], { stdio: "pipe" });
  await once(holder.stdout, "data");
  like(await agent.run(`r.project().sql("INSERT INTO t VALUES ('a')", [], ${WRITE})`, 1), {
    error: { code: "DATABASE_BUSY", next_actions: { 0: { type: "retry" } } },
  });
  holder.kill();

  const large =
    "INSERT INTO t WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT iif(i < 300, hex(zeroblob(50000)), 'bad') FROM n LIMIT 300";
  like(
    [await agent.error(`r.project().sql("${large}", [], ${WRITE})`), statSync(`${file}-wal`).size],
    [{ message: /CHECK/ }, 0],
  );
});

test("on a full disk nothing goes out unaudited, and space comes back", async (t) => {
  const unshare = ["unshare", process.getuid() ? "-rm" : "-m"];
  if ((await execute(unshare[0], [unshare[1], "true"])).status !== 0)
    return t.skip("this machine has no mount namespaces");
  const api = await httpServer(() => ({}));
  const cwd = folder({ "api.json": openapi(api.origin, { "/": { post: operation("write") } }) });
  const program = [
    ...unshare,
    "sh",
    "-c",
    'mount -t tmpfs -o size=16m,mode=700 none "$RUNCELL_HOME" && exec "$0" "$@"',
    binary,
  ];
  const agent = await connect(["--api", "shop=api.json", "--allow-writes"], { program, cwd });
  const home = join(`/proc/${agent.pid}/root`, agent.home);
  const free = () => statfsSync(home).bavail * statfsSync(home).bsize;
  const files = (count) => ({
    replace: Object.fromEntries(
      Array.from({ length: count }, (_, at) => [`${at}.txt`, randomBytes(5e5).toString("hex")]),
    ),
  });
  const { id } = await app(agent, { site: files(3), database: table });

  const before = free();
  like(await agent.call("deploy", { site: files(18), allow_warnings: true }), {
    error: { code: "STORAGE_FULL" },
  });
  assert.ok(free() > before - 1e6, `${before} bytes were free, and now ${free()}`);

  assert.throws(() => writeFileSync(join(home, "filler"), Buffer.alloc(17e6)), { code: "ENOSPC" });
  like(await agent.error("for (;;) await r.shop.write()"), {
    code: "STORAGE_FULL",
    message: /audit.*not sent/,
  });
  const announced = linesOf(join(home, "audit.jsonl")).filter(
    (line) => line.operation === "shop.write" && line.outcome === "started",
  );
  assert.equal(announced.length, api.requests.length);

  like(await agent.value(`r.projects.delete("${id}", { confirm: true })`), { deleted: true });
  assert.ok(free() > 1e6);
  rmSync(join(home, "filler"));
});

test("a limit of the process gives an error, and the one on open files is raised", async () => {
  const program = ["sh", "-c", 'ulimit -Sn 256; ulimit -f 8000; exec "$0" "$@"', binary];
  const agent = await connect([], { program });
  assert.ok(
    Number(readFileSync(`/proc/${agent.pid}/limits`, "utf8").match(/open files +(\d+)/)[1]) > 256,
  );
  await app(agent, { database: table });
  like(await agent.error("r.project().assets.put('a.txt', 'x'.repeat(9e6))"), {
    code: "STORAGE_FULL",
  });
  like(await agent.value("r.project().assets.put('a.txt', 'x')"), { size_bytes: 1 });
});

test("tokens, wallets and a function's fetch are audited, and visitors have a log of their own", async () => {
  const outside = await httpServer();
  const { host } = new URL(outside.origin);
  const server = await serve({ config: `[functions]\nfetch_hosts = ["${host}"]` });
  const { id, token } = await server.token("admin", "acme");
  const { url } = await app(
    await server.connect(token),
    routed(`await r.sql("SELECT 1"); return fetch("${outside.origin}/?key=1")`),
  );
  for (let visits = 0; visits < 10; visits++) await request(`${url}/f`);
  const address = `0x${"12".repeat(20)}`;
  await server.command(["tokens", "revoke", id]);
  await server.command(["wallets", "allow", address, "--role", "admin", "--org", "acme"]);
  const done = (name) =>
    linesOf(join(server.home, name))
      .filter(({ outcome }) => outcome === "ok")
      .map(({ operation, subject }) => [operation, subject ?? ""].join(" ").trim());
  assert.deepEqual(done("audit.jsonl"), [
    `tokens.create ${id}`,
    "projects.provision",
    "project.apply",
    "projects.sql",
    `fetch ${host}`,
    `tokens.revoke ${id}`,
    `wallets.allow ${address}`,
  ]);
  assert.equal(done("traffic.jsonl").length, 20);
});

// strace has the kernel name an older version of Landlock: 2 is Debian 12's, and 4 is Ubuntu 24.04's.
for (const version of [2, 4]) {
  test(`under Landlock ${version}, a build ends its own processes and touches no others`, async () => {
    const bystander = daemon("sleep", ["60"]);
    const outside = join(folder({ "file.txt": "kept" }), "file.txt");
    const script = `sleep 60 & kill $! && echo own > out.txt; wait; kill ${bystander.pid} 2>> out.txt; node -e "require('fs').truncateSync(process.argv[1]); " "$0"; node -e "const fs = require('fs'); fs.openSync(process.argv[1], fs.constants.O_TRUNC)" "$0"; true`;
    const cwd = folder({
      "run402.json": {
        build: { commands: [{ id: "b", argv: ["sh", "-c", script, outside] }] },
        release: { site: { replace: { "index.html": "1" } } },
      },
    });
    const inject = [
      "-f",
      "--seccomp-bpf",
      "-o/dev/null",
      "-etrace=landlock_create_ruleset",
      `-einject=landlock_create_ruleset:retval=${version}:when=1`,
    ];
    const env = { PATH: process.env.PATH, RUNCELL_HOME: folder() };
    like(await execute(tool("strace"), [...inject, binary, "up", "-y"], { cwd, env }), {
      status: 0,
    });
    like(
      [
        readFileSync(join(cwd, "out.txt"), "utf8"),
        readFileSync(outside, "utf8"),
        bystander.signalCode,
      ],
      [/^own\n.*not permitted/, "kept", null],
    );
  });
}
