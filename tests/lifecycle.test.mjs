// What happens to the embedded platform over time: upgrades, restarts, and many deploys.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import net from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import tls from "node:tls";
import {
  atEnd,
  binary,
  cli,
  connect,
  eventually,
  execute,
  folder,
  like,
  root,
  start,
  write,
} from "./support/runcell.mjs";
import { sqlite, tool } from "./support/servers.mjs";
import { request, serve } from "./support/team.mjs";

for (const sample of readdirSync(join(root, "tests/fixtures"))) {
  test(`${sample} opens whole, and a store from a newer runcell is refused`, async () => {
    const { files, databases, token, user } = JSON.parse(
      readFileSync(join(root, "tests/fixtures", sample)),
    );
    const home = folder({ ...files, "runcell.toml": "[history]\ndays = 3650" });
    for (const [name, statements] of Object.entries(databases))
      await sqlite(join(home, name), statements.join("\n"));
    const code = `const p = r.project();
    await p.apply.rollback((await p.apply.listReleases()).releases[1].release_id, { confirm: true });
    await p.sql("INSERT INTO t VALUES ('new')", [], { allow_write: true });
    Promise.all([p.get(), p.sql("SELECT x FROM marked"), p.sql("SELECT * FROM log"), p.assets.get("a.txt"), p.functions.invoke("f")])`;
    const [project, ...rest] = await (await connect([], { home })).value(code);
    like(rest, [
      { rows: [{ x: "row!" }, { x: "new!" }] },
      { rows: [{ line: "added row" }, { line: "added new" }] },
      "asset",
      { body: 5 },
    ]);
    await eventually(async () => (await request(project.site_url)).text === "first");
    if (databases["history.db"]) {
      like(await cli(["run", "--snippet", "kept"], { home }), { stdout: "7\n" });
      like(await cli(["runs", "list", "--writes", "--source", "snippets"], { home }), {
        stdout: /r\.snippets\.save/,
      });
    }

    const server = await serve({ home });
    const headers = { authorization: `Bearer ${token}` };
    const chosen = (await request(`${server.origin}/runcell/v1/projects.get`, { headers })).json;
    like(chosen, { name: "chosen" });
    if (user) {
      const options = { method: "POST", headers: { apikey: chosen.anon_key }, body: user };
      like(await request(`${server.origin}/auth/v1/token`, options), { status: 200 });
    }

    await sqlite(
      join(home, "platform.db"),
      "UPDATE settings SET value = '99' WHERE name = 'version'",
    );
    like(await cli(["status"], { home }), { stderr: /newer/ });
  });
}

test("a site keeps its URL as processes come and go", async () => {
  const agent = await connect([], { cwd: folder({ "index.html": "up" }) });
  const { project, next_actions } = await agent.call("up", { yes: true });
  like(next_actions, [{ command: "runcell serve" }]);
  const answers = () =>
    eventually(async () => (await request(project.public_origin)).text === "up");
  const server = start(["serve"], { home: agent.home });
  await eventually(() => server.log.includes(new URL(project.public_origin).port));
  await agent.client.close();
  await answers();
  await connect([], { home: agent.home });
  server.kill("SIGKILL");
  await server.exited;
  await answers();
});

test("content goes when the last release that used it has", async () => {
  const agent = await connect();
  const { project_id } = await agent.value("r.projects.provision()");
  const outcome = await agent.value(`const p = r.project("${project_id}"), ids = [];
    for (let at = 0; at < 52; at++) {
      ids.push((await p.apply({ site: { patch: { put: { "index.html": "page " + at, ...(at || { "kept.txt": "kept" }) } } } })).release_id);
    }
    const back = (at) => p.apply.rollback(ids[at], { confirm: true }).then(() => "ok", () => "refused");
    [await back(1), await back(2)]`);
  const stored = readdirSync(agent.home, { recursive: true }).join();
  const has = (text) => stored.includes(createHash("sha256").update(text).digest("hex"));
  assert.deepEqual(
    [outcome, ["page 1", "page 2", "kept"].map(has)],
    [
      ["refused", "ok"],
      [false, true, true],
    ],
  );
});

test("replaced assets, and what a deletion left behind, are swept away", async () => {
  const home = folder();
  const code =
    "await r.projects.provision(); for (const text of ['old', 'new']) await r.project().assets.put('a.txt', text)";
  like(await cli(["run", "-e", code], { home }), { status: 0 });
  write(home, {
    "content/prj_gone/blob": "",
    "databases/prj_gone.db": "",
    "backups/bak_gone.db": "",
  });
  await sqlite(
    join(home, "platform.db"),
    "UPDATE content SET uploaded_at = 0; INSERT INTO settings VALUES ('deleting:prj_gone', 'bak_gone')",
  );
  await serve({ home });
  const names = ["old", "new"].map((text) => createHash("sha256").update(text).digest("hex"));
  const left = () =>
    ["_gone/", "_gone.db", ...names].map((name) =>
      readdirSync(home, { recursive: true }).join().includes(name),
    );
  await eventually(() => `${left()}` === "false,false,false,true");
});

test("the sweep spares what an interrupted deploy has uploaded", async () => {
  const home = folder();
  const code = `const ids = [];
    for (const name of ["interrupted", "failed"]) {
      const { project_id } = await r.projects.provision();
      await r.project(project_id).apply({ site: { replace: { "a.txt": name } }, database: { migrations: [{ id: "1", sql: "wrong" }] } }).catch(() => {});
      ids.push(project_id);
    }
    return ids`;
  const [interrupted] = (await cli(["run", "-e", code], { home })).json;
  // With its request unreadable, recovery leaves the operation as it is, so the sweep always finds it so.
  await sqlite(
    join(home, "platform.db"),
    `UPDATE content SET uploaded_at = 0; UPDATE operations SET status = 'migrating', request = '?' WHERE project_id = '${interrupted}'`,
  );
  await serve({ home });
  const has = (text) =>
    readdirSync(home, { recursive: true })
      .join()
      .includes(createHash("sha256").update(text).digest("hex"));
  await eventually(() => !has("failed"));
  assert.ok(has("interrupted"));
});

test("content that is named with a false size is not read", async () => {
  const home = folder();
  const text = "DROP TABLE t";
  const sha256 = createHash("sha256").update(text).digest("hex");
  const code = `await r.projects.provision();
    await r.project().assets.put("a.sql", "${text}");
    await r.project().sql("CREATE TABLE t (x text)", [], { allow_write: true });
    const plan = (size) => r.project().apply.plan({ database: { migrations: [{ id: "1", sql_ref: { sha256: "${sha256}", size } }] } });
    return [await plan(12), await plan(1)].map(({ warnings }) => warnings.some(({ code }) => code === "MIGRATION_SCHEMA_SHRINKING"))`;
  assert.deepEqual((await cli(["run", "-e", code], { home })).json, [true, false]);
});

test("a failed deploy can be read and retried, and a planned one cancelled", async () => {
  const server = await serve();
  const { token } = await server.token("admin", "acme");
  const agent = await server.connect(token);
  const { project_id } = await agent.value("r.projects.provision()");
  const { error } = await agent.call("deploy", {
    project_id,
    database: { migrations: [{ id: "1", sql: "INSERT INTO later VALUES (1)" }] },
  });
  like(await agent.value(`r.operations.watch("${error.operation_id}")`), {
    status: "failed",
    error: { code: "MIGRATION_FAILED" },
  });
  await agent.value(
    `r.projects.sql("${project_id}", "CREATE TABLE later (x integer)", [], { allow_write: true })`,
  );
  like(await agent.value(`r.operations.retry("${error.operation_id}")`), { release_id: /./ });

  const post = async (path, body) =>
    (
      await request(server.origin + path, {
        method: "POST",
        body,
        headers: { authorization: `Bearer ${token}` },
      })
    ).json;
  const plan = await post("/apply/v1/plans", { spec: { project_id, site: { noindex: true } } });
  like(await agent.value(`r.operations.cancel("${plan.operation_id}")`), { status: "cancelled" });
  like(await post(`/apply/v1/plans/${plan.plan_id}/commit`, {}), { code: /^OPERATION_/ });
});

test("on a terminal, up asks the person", async () => {
  const script = "import pty, sys; pty.spawn(sys.argv[1:])";
  const options = {
    cwd: folder({ "index.html": "1" }),
    env: { RUNCELL_HOME: folder(), TERM: "xterm" },
    input: "y\ny\n",
  };
  like(await execute(tool("python"), ["-c", script, binary, "up"], options), {
    stdout: /y\/N.*y\/N.*localhost:/s,
  });
  const interrupt = `import os, pty, sys
pid, terminal = pty.fork()
if not pid: os.execv(sys.argv[1], sys.argv[1:])
seen = b""
while b"y/N" not in seen: seen += os.read(terminal, 999)
os.write(terminal, bytes([3]))
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))`;
  const fresh = { ...options, cwd: folder({ "index.html": "2" }), timeout: 20_000 };
  like(await execute(tool("python"), ["-c", interrupt, binary, "up"], fresh), { stdout: "130\n" });
});

test("a server behind TLS is trusted with its CA, and not without", async () => {
  const [server, cwd] = [await serve(), folder({ "ca/.keep": "" })];
  const make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
  const commands = `${make} -subj /CN=ca -keyout ca.key -out ca/ca.pem &&
    ${make} -subj /CN=server -keyout key -out cert -CA ca/ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE`;
  like(
    await execute("sh", ["-c", commands], {
      cwd,
      env: { PATH: `${tool("")}:${process.env.PATH}` },
    }),
    { status: 0 },
  );
  const [key, cert] = ["key", "cert"].map((name) => readFileSync(join(cwd, name)));
  const front = tls.createServer({ key, cert }, (socket) =>
    socket
      .on("error", () => {})
      .pipe(net.connect(server.port, "127.0.0.1"))
      .pipe(socket),
  );
  await once(front.listen(0, "127.0.0.1"), "listening");
  atEnd(() => front.close());
  const env = { RUNCELL_TOKEN: (await server.token("admin", "acme")).token };
  const whoami = (...flags) =>
    cli(["whoami", "--server", `https://127.0.0.1:${front.address().port}`, ...flags], {
      cwd,
      env,
    });
  like(
    [await whoami("--ca-dir", "ca"), await whoami()],
    [{ stdout: /acme/ }, { status: 1, stderr: /certificate/i }],
  );
});
