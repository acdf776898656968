import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { readFileSync } from "node:fs";
import net from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import {
  atEnd,
  cli,
  connect,
  eventually,
  execute,
  folder,
  like,
  root,
  write,
} from "./support/runcell.mjs";
import { httpServer, openapi, operation, tool } from "./support/servers.mjs";
import { request, serve } from "./support/team.mjs";

const api = await httpServer(() => ({ ok: true }));
const home = folder({
  "api.json": openapi(api.origin, { "/": { get: operation("read"), post: operation("write") } }),
});
const server = await serve({
  home,
  config: '[api.shop]\nspec = "api.json"\nwrites = true\norgs = ["acme"]',
});
const tokens = {
  admin: await server.token("admin", "acme"),
  reader: await server.token("read-only", "acme"),
  foreign: await server.token("admin", "other"),
  revoked: await server.token("admin", "acme"),
  both: await server.token("admin", "acme", "--org", "other"),
};
const bearer = (who) => ({ authorization: `Bearer ${tokens[who].token}` });
const [admin, reader, foreign] = await Promise.all(
  ["admin", "reader", "foreign"].map((who) => server.connect(tokens[who].token)),
);
const rpc = (headers, name, args) =>
  request(`${server.origin}/mcp`, {
    method: "POST",
    headers: { accept: "application/json, text/event-stream", ...headers },
    body: { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name, arguments: args } },
  });

test("every operation, as each kind of caller", async () => {
  like(await rpc(bearer("revoked"), "whoami", {}), { status: 200 });
  await server.command(["tokens", "revoke", tokens.revoked.id]);
  const { project_id: p } = await admin.value("r.projects.provision({ name: 'acme-only' })");
  const spec = {
    site: { replace: { "index.html": "1" } },
    functions: { replace: { f: { source: "export default () => new Response()" } } },
  };
  const { release_id, operation_id: o } = await admin.call("deploy", { project_id: p, ...spec });
  const { backup_id } = await admin.call("deploy", {
    project_id: p,
    database: { migrations: [{ id: "1", sql: "CREATE TABLE t (x text)" }] },
  });
  const { value_ref } = await admin.run(
    "Array.from({ length: 9000 }, (_, at) => 'acme-only ' + at)",
  );
  const [yes, bound, gone] = [
    "{ confirm: true }",
    `project("${p}").apply`,
    /NOT_FOUND|UNKNOWN_MEMBER/,
  ];
  // Each row: the call, whether a reader may, what another org's admin gets, and what the admin gets.
  const table = [
    ...[
      "status()",
      "doctor()",
      "projects.list()",
      "orgs.whoami()",
      "orgs.list()",
      "approvals.list()",
      "tier.status()",
      "skills.list()",
      "skills.load('ship-an-app')",
      "workspace.list()",
      "runs.list()",
      "snippets.list()",
    ].map((call) => [call, true]),
    ...["projects.provision({ name: 'a' })", "orgs.setDisplayName('a')", "tier.set('hobby')"].map(
      (call) => [call, false],
    ),
    ["workspace.write('a', 'a')", false],
    ["workspace.read('b')", ...Array(3).fill("FILE_NOT_FOUND")],
    [`workspace.remove('b', ${yes})`, false, "FILE_NOT_FOUND", "FILE_NOT_FOUND"],
    ["runs.get('run_0')", ...Array(3).fill("RUN_NOT_FOUND")],
    ["snippets.save({ name: 'a', description: 'a', code: '1' })", false],
    ["snippets.get('a')", true],
    [`snippets.delete('b', ${yes})`, false, "SNIPPET_NOT_FOUND", "SNIPPET_NOT_FOUND"],
    ["up({ yes: true })", false, "failed", "failed"],
    ["shop.read()", true, gone],
    ["shop.write()", false, gone],
    [`results.get("${value_ref}")`, gone, gone],
    [
      `projects.keys("${p}")`,
      /SECRET_REQUIRES_CLI|WRITE_NOT_ALLOWED/,
      "SECRET_REQUIRES_CLI",
      "SECRET_REQUIRES_CLI",
    ],
    [`projects.deleteUser("${p}", "nobody", ${yes})`, false, gone, "NOT_FOUND"],
    [`secrets.set("${p}", "K", { value: "value" })`, false, gone],
    [`assets.put("${p}", "a", "a")`, false, gone],
    ...[
      "projects.get",
      "projects.summary",
      "projects.getSchema",
      "projects.backups",
      "projects.users",
      "secrets.list",
      "functions.list",
      "functions.logs",
      "assets.ls",
      "operations.list",
    ].map((path) => [`${path}("${p}")`, true, gone]),
    ...[
      `projects.sql("${p}", "SELECT 1")`,
      `projects.transaction("${p}", [{ sql: "SELECT 1" }])`,
      `assets.get("${p}", "a")`,
      `operations.get("${o}")`,
      `operations.watch("${o}")`,
    ].map((call) => [call, true, gone]),
    ...[
      "plan({ site: { noindex: true } })",
      "getActiveRelease()",
      "listReleases()",
      `getRelease("${release_id}")`,
    ].map((call) => [`${bound}.${call}`, true, gone]),
    ...["cancel", "retry"].map((name) => [
      `operations.${name}("${o}")`,
      false,
      gone,
      /ok|OPERATION_CONFLICT/,
    ]),
    ...[
      `projects.sql("${p}", "DELETE FROM t", [], { allow_write: true })`,
      `projects.transaction("${p}", [{ sql: "DELETE FROM t" }], { allow_write: true })`,
      `projects.use("${p}")`,
      `functions.invoke("${p}", "f")`,
      `${bound}({ site: { noindex: true } })`,
      `${bound}.rollback("${release_id}", ${yes})`,
      `projects.restore("${p}", "${backup_id}", ${yes})`,
      `secrets.delete("${p}", "K", ${yes})`,
      `assets.rm("${p}", "a", ${yes})`,
      `projects.rotateKeys("${p}", ${yes})`,
      `projects.delete("${p}", ${yes})`,
    ].map((call) => [call, false, gone]),
  ];
  for (const [call, mayRead, outsider = "ok", insider = "ok"] of table) {
    const code = `const value = await r.${call}; value?.kind ? value.status : "ok"`;
    const outcome = async (agent) =>
      (({ value, error }) => error?.code ?? value)(await agent.run(code));
    const denied = await Promise.all(
      [{}, bearer("revoked")].map(async (headers) => (await rpc(headers, "run", { code })).status),
    );
    like(
      [denied, await outcome(reader), await outcome(foreign)],
      [[401, 401], { true: "ok", false: "WRITE_NOT_ALLOWED" }[mayRead] ?? mayRead, outsider],
      call,
    );
    if (outsider === "ok")
      assert.doesNotMatch(JSON.stringify(await foreign.value(`r.${call}`)), /acme/, call);
    like(await outcome(admin), insider, call);
  }
  assert.deepEqual(
    api.requests.map(({ method }) => method).filter((method) => method === "POST"),
    ["POST"],
  );

  const direct = await connect(["--tools", "direct", "--config", join(home, "runcell.toml")]);
  const tried = new Set(
    table.map(([call]) =>
      call.replace(`project("${p}")`, "project").split("(")[0].replaceAll(".", "_"),
    ),
  );
  assert.deepEqual(
    direct.tools
      .map(({ name }) => name.replace("runcell_", ""))
      .filter((name) => !tried.has(name) && !["docs", "expand_result"].includes(name)),
    [],
  );
  assert.deepEqual([admin.tools.length, reader.tools.length], [8, 6]);
  const audit = readFileSync(join(home, "audit.jsonl"), "utf8");
  assert.ok(
    audit.includes(tokens.reader.id) &&
      audit.includes("WRITE_NOT_ALLOWED") &&
      !audit.includes("DELETE FROM"),
  );
});

test("host, origin, identity and size are checked in front of MCP and REST", async () => {
  const brief = await server.token("admin", "acme", "--expires-in", "1s");
  for (const path of ["/mcp", "/projects/v1", "/oapi/v3", "/metrics"]) {
    const status = async (headers) => (await request(server.origin + path, { headers })).status;
    const refused = [
      {},
      { ...bearer("admin"), origin: "https://evil.example" },
      { ...bearer("admin"), host: "evil.example" },
      { ...bearer("admin"), "x-runcell-org-id": "other" },
    ];
    like(await Promise.all(refused.map(status)), [401, 403, 403, 404], path);
  }
  like(await request(`${server.origin}/healthz`), { status: 200 });
  like(await request(`${server.origin}/metrics`, { headers: bearer("admin") }), {
    text: /^runcell_\w+.* \d/m,
  });
  like(
    await request(`${server.origin}/mcp`, {
      method: "POST",
      headers: { ...bearer("admin"), "content-length": 40 << 20 },
    }),
    { status: 413 },
  );
  await eventually(
    async () =>
      (await rpc({ authorization: `Bearer ${brief.token}` }, "whoami", {})).status === 401,
  );
  const both = await server.connect(tokens.both.token);
  like(
    [await both.value("r.orgs.list()"), await both.error("r.projects.list()")],
    [{ orgs: [{}, {}] }, { code: "ORG_REQUIRED" }],
  );
});

test("a silent connection is cut off, and 200 clients at once each get their own answer", async () => {
  const silent = net.connect(server.port, "127.0.0.1").resume();
  silent.write("POST /mcp HTTP/1.1\r\n");
  const replies = await Promise.all(
    Array.from({ length: 200 }, (_, at) => rpc(bearer("admin"), "run", { code: `${at}` })),
  );
  const results = replies.map(({ json }) => json.result.structuredContent);
  // A slow machine may turn the last ones away, after they have waited five seconds for a slot.
  const served = results.filter(({ error }) => error?.code !== "RUN_BUSY");
  assert.ok(served.length >= 100, `only ${served.length} were served`);
  for (const result of served) like(result, { status: "ok", value: results.indexOf(result) });
  await once(silent, "close");
});

test("the log has each request, run and deploy, and none of their text", async () => {
  const { project_id } = await admin.value("r.projects.provision({ name: 'unlogged' })");
  await admin.call("deploy", { project_id, site: { replace: { "index.html": "unlogged" } } });
  await eventually(() => server.child.log.includes(`deploy{project=${project_id} `));
  assert.match(server.child.log, /INFO request\{method=POST path="\/mcp"\}: answered status=200/);
  assert.match(server.child.log, new RegExp(`run\\{principal="${tokens.admin.id}"\\}: run ended`));
  assert.doesNotMatch(server.child.log, /unlogged/);
});

test("the conformance scenarios, and the Python client", async () => {
  const proxy = http.createServer((incoming, response) => {
    const options = {
      port: server.port,
      host: "127.0.0.1",
      path: incoming.url,
      method: incoming.method,
      headers: { ...incoming.headers, ...bearer("admin") },
    };
    incoming.pipe(
      http.request(options, (answer) =>
        answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
      ),
    );
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  atEnd(() => (proxy.close(), proxy.closeAllConnections()));
  const url = `http://127.0.0.1:${proxy.address().port}/mcp`;
  const scenarios = [
    "server-initialize",
    "logging-set-level",
    "ping",
    "completion-complete",
    "tools-list",
    "resources-list",
    "prompts-list",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
  ];
  for (const scenario of scenarios) {
    const { status, stdout } = await execute(
      tool("node"),
      [join(root, "node_modules/.bin/conformance"), "server", "--url", url, "--scenario", scenario],
      { cwd: folder() },
    );
    assert.equal(status, 0, stdout);
  }
  const script = `import asyncio, sys, mcp
async def main():
    async with mcp.Client(sys.argv[1]) as client:
        print((await client.call_tool("run", {"code": "6 * 7"})).structured_content["value"])
asyncio.run(main())`;
  like(await execute(tool("python"), ["-c", script, url]), { stdout: "42\n" });
});

test("the proxy signs in, hides writes, and takes an org for one call", async () => {
  const [own, to] = [folder(), ["--server", server.origin]];
  like(await cli(["mcp", ...to], { home: own }), { status: 2, stderr: /runcell login/ });
  like(await cli(["login", ...to], { home: own, input: "wrong" }), {
    status: (status) => status > 0,
  });
  like(await cli(["login", ...to], { home: own, input: `${tokens.both.token}\n` }), { status: 0 });
  const proxy = await connect([...to, "--org", "acme"], { home: own });
  assert.equal(proxy.tools.length, 6);
  like(await proxy.error("r.shop.write()"), { code: "WRITE_NOT_ALLOWED" });
  const code = "(await r.orgs.whoami()).org_id";
  like(
    [await proxy.call("run", { code, x_org_id: "other" }), await proxy.value(code)],
    [{ value: "other" }, "acme"],
  );
  const { value_ref } = await proxy.run("Array.from({ length: 9000 }, (_, at) => 'row ' + at)");
  assert.match(
    JSON.stringify(await proxy.call("expand_result", { ref: value_ref, offset: 8000 })),
    /row 800/,
  );
  const command = (...words) => cli([...words, ...to, "--org", "acme"], { home: own });
  like(await command("run", "-e", "r.shop.write()"), { status: 1, stderr: /WRITE_NOT_ALLOWED/ });
  like(
    (await command("run", "--allow-writes", "-e", "Array(9000).fill(await r.shop.write())")).json,
    { length: 9000, 0: { ok: true } },
  );
  for (const name of ["docs", "status", "doctor"])
    like(await command(name), { status: 0, stdout: /shop/ });
  await cli(["logout"], { home: own });
  like(await cli(["whoami", ...to], { home: own }), { status: 2 });
});

test("SIGTERM lets a run finish, and a source must name its orgs once there are two", async () => {
  const before = api.requests.length;
  const running = admin.value(
    "await r.shop.read(); await new Promise((done) => setTimeout(done, 300)); 'whole'",
  );
  await eventually(() => api.requests.length > before);
  server.child.kill("SIGTERM");
  like([await running, await server.child.exited], ["whole", [0, null]]);
  write(home, { "runcell.toml": '[api.shop]\nspec = "api.json"' });
  like(await server.command(["serve"]), { stderr: /orgs = .*shop/ });
});
