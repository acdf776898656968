import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { eventually, like, write } from "./support/runcell.mjs";
import { daemon, freePort, tool, unprivileged } from "./support/servers.mjs";
import { connectHttp, request, serve, stores } from "./support/team.mjs";

const [env, port] = [await stores.shared(), await freePort()];
const config = `[server]\nurl = "http://127.0.0.1:${port}"\nsites_url = "http://*.apps.localhost:${port}"\n[policy]\nask = ["assets.rm"]`;
const replicas = await Promise.all([serve({ env, config }), serve({ env, config })]);
const options = unprivileged();
write(options.cwd, {
  "nginx.conf": `daemon off; master_process off; pid nginx.pid; events {}
    http {
      access_log off; ${["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`).join(" ")}
      upstream runcell { ${replicas.map((replica) => `server 127.0.0.1:${replica.port};`).join(" ")} }
      server { listen 127.0.0.1:${port}; location / { proxy_pass http://runcell; proxy_set_header Host $http_host; proxy_buffering off; } }
    }`,
});
daemon(tool("nginx"), ["-p", options.cwd, "-c", "nginx.conf", "-e", "stderr"], options);
await eventually(() => request(`http://127.0.0.1:${port}/healthz`));
const { token } = await replicas[0].token("admin", "acme");
const [balanced, one, two] = await Promise.all([
  connectHttp(`http://127.0.0.1:${port}`, token),
  ...replicas.map((replica) => replica.connect(token)),
]);
const { project_id, site_url } = await balanced.value(
  "await r.tier.set('team'); r.projects.provision({ name: 'a' })",
);
const p = `r.project("${project_id}")`;
const insert = (table) => ({
  source: `export default async () => (await r.sql("INSERT INTO ${table} VALUES ($1)", [new Date().toISOString()], { allow_write: true }), new Response())`,
});
const deployed = await one.call("deploy", {
  project_id,
  allow_warnings: true,
  database: {
    migrations: [{ id: "1", sql: "CREATE TABLE ticks (at text); CREATE TABLE visits (at text)" }],
  },
  functions: {
    replace: { tick: { ...insert("ticks"), schedule: "* * * * *" }, visit: insert("visits") },
  },
  routes: { replace: [{ pattern: "/visit", target: { type: "function", name: "visit" } }] },
});
assert.equal(deployed.error, undefined);

test("a deploy on one is served by both", async () => {
  for (const [agent, text] of [
    [one, "1"],
    [two, "2".repeat(2 << 20)],
  ]) {
    await agent.call("deploy", { project_id, site: { patch: { put: { "index.html": text } } } });
    for (const replica of replicas)
      assert.ok(
        (await request(replica.origin, { headers: { host: new URL(site_url).host } })).text ===
          text,
      );
  }
});

test("a ref made on one pages on the other", async () => {
  const { value_ref } = await one.run("Array.from({ length: 9000 }, (_, at) => 'row ' + at)");
  for (const agent of [two, balanced, balanced])
    assert.match(
      JSON.stringify(await agent.call("expand_result", { ref: value_ref, offset: 8000 })),
      /row 800/,
    );
});

test("a paused run resumes through either", async () => {
  for (const agent of [one, two]) {
    const { approval } = await one.run(
      `await ${p}.assets.put("a", "a"); ${p}.assets.rm("a", { confirm: true })`,
    );
    like(await replicas[1].command(["approvals", "approve", approval.id, "--org", "acme"]), {
      status: 0,
    });
    like(await agent.call("run", { resume: approval.id }), { value: { deleted: true } });
  }
});

test("a schedule fires once", async () => {
  const minutes = async () =>
    (await balanced.value(`${p}.sql("SELECT count(*) AS n FROM ticks GROUP BY substr(at, 1, 16)")`))
      .rows;
  await eventually(async () => (await sleep(500), (await minutes()).length), 75);
  await sleep(1500);
  assert.deepEqual(new Set((await minutes()).map(({ n }) => n)), new Set([1]));
});

test("a cancellation stops a run, on the replica that has it or on another", async () => {
  await one.value(`${p}.sql("CREATE TABLE steps (n int)", [], { allow_write: true })`);
  const steps = () =>
    one.value(`(await ${p}.sql("SELECT count(*)::int AS n FROM steps")).rows[0].n`);
  const post = (replica, session, message) =>
    request(`${replica.origin}/mcp`, {
      method: "POST",
      headers: {
        authorization: `Bearer ${token}`,
        accept: "application/json, text/event-stream",
        "mcp-session-id": session,
      },
      body: { jsonrpc: "2.0", ...message },
    });
  const code = `for (;;) { await ${p}.sql("INSERT INTO steps VALUES (1)", [], { allow_write: true }); await new Promise((go) => setTimeout(go, 20)) }`;
  const cancel = { method: "notifications/cancelled", params: { requestId: 7 } };
  for (const [session, replica] of replicas.entries()) {
    const run = post(replicas[0], session, {
      id: 7,
      method: "tools/call",
      params: { name: "run", arguments: { code } },
    });
    // Another client with the same token has a request 7 of its own.
    await post(replicas[0], "other", cancel);
    const before = await steps();
    await eventually(async () => (await steps()) > before + 15);
    await post(replica, session, cancel);
    like((await run).json, { error: { message: /cancelled/ } });
  }
});

test("killing one loses nothing that was acknowledged", async () => {
  let acknowledged = 0;
  for (let at = 0; at < 40; at++) {
    const visit = request(`${site_url}/visit`, { method: "POST" });
    if (at === 20) replicas[0].child.kill("SIGKILL");
    acknowledged += (await visit).status === 200;
  }
  const [{ n }] = (await balanced.value(`${p}.sql("SELECT count(*) AS n FROM visits")`)).rows;
  assert.ok(acknowledged >= 39 && n >= acknowledged, `${n} rows of ${acknowledged}`);
  like(await balanced.call("deploy", { project_id, site: { patch: { put: { "a.txt": "a" } } } }), {
    release_id: /./,
  });
});
