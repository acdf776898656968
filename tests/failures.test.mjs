// The failures that no other test meets on its way. The last test keeps that list complete.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import net from "node:net";
import { join } from "node:path";
import { test } from "node:test";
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
import { freePort } from "./support/servers.mjs";
import { request, serve } from "./support/team.mjs";

const server = await serve();
const { token } = await server.token("admin", "acme");
const agent = await server.connect(token);
const authorization = `Bearer ${token}`;
const rest = (method, path, body, headers = { authorization }) =>
  request(server.origin + path, { method, body, headers });
const refusal = (status, code) => ({ status, json: { code } });
const provision = async () => (await agent.value("r.projects.provision()")).project_id;
const page = { site: { replace: { "index.html": "1" } } };
const ENDLESS =
  "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n";

/** Sends the head of a request whose body comes in chunks, and leaves the connection open. */
function begin(method, path, credential = authorization) {
  const socket = net.connect(server.port, "127.0.0.1");
  atEnd(() => socket.destroy());
  const head = [
    `${method} ${path} HTTP/1.1`,
    `host: 127.0.0.1:${server.port}`,
    `authorization: ${credential}`,
    "transfer-encoding: chunked",
  ];
  socket.write(`${head.join("\r\n")}\r\n\r\n`);
  return socket;
}

async function breakOff(socket) {
  socket.write("this is no chunk\r\n");
  const [answer] = await once(socket, "data");
  return String(answer);
}

test("the REST API says why it refuses a request", async () => {
  const foreign = { authorization, origin: "https://evil.example" };
  const large = { authorization, "content-length": 400 << 20 };
  like(await rest("GET", "/projects/v1", undefined, {}), refusal(401, "UNAUTHENTICATED"));
  like(await rest("GET", "/projects/v1", undefined, foreign), refusal(403, "FORBIDDEN"));

  like(await rest("PUT", "/projects/v1"), refusal(405, "METHOD_NOT_ALLOWED"));
  like(await rest("POST", "/projects/v1", undefined, large), refusal(413, "REQUEST_TOO_LARGE"));
  assert.match(
    await breakOff(begin("POST", "/projects/v1")),
    /^HTTP\/1.1 408 .*"REQUEST_TIMEOUT"/s,
  );
});

test("one caller's stalled requests use up its own places, and nobody else's", async () => {
  const greedy = `Bearer ${(await server.token("admin", "acme")).token}`;
  // A few more than it may have, since the requests that look take a place too.
  const stalled = Array.from({ length: 520 }, () => begin("POST", "/projects/v1", greedy));
  await eventually(async () => {
    const refused = await rest("GET", "/projects/v1", undefined, { authorization: greedy });
    like(refused, refusal(429, "RATE_LIMITED"));
    return true;
  });
  like(await rest("GET", "/projects/v1"), { status: 200 });
  for (const socket of stalled) socket.destroy();
});

test("whatever does not exist is named by its kind", async () => {
  const id = await provision();
  const missing = {
    ASSET_NOT_FOUND: `r.assets.get("${id}", "a.txt")`,
    BACKUP_NOT_FOUND: `r.projects.restore("${id}", "bak_0", { confirm: true })`,
    FUNCTION_NOT_FOUND: `r.project("${id}").functions.invoke("f")`,
    OPERATION_NOT_FOUND: `r.operations.get("op_0")`,
    RELEASE_NOT_FOUND: `r.project("${id}").apply.getRelease("rel_0")`,
    SECRET_NOT_FOUND: `r.project("${id}").secrets.delete("KEY", { confirm: true })`,
  };
  for (const [code, call] of Object.entries(missing)) like(await agent.error(call), { code });
  like(await rest("POST", "/apply/v1/plans/plan_0/commit", {}), refusal(404, "PLAN_NOT_FOUND"));
  const failure = async (...words) => (await server.command([...words, "--json"])).json.error.code;
  assert.equal(await failure("tokens", "revoke", "tok_0"), "TOKEN_NOT_FOUND");
  assert.equal(await failure("approvals", "approve", "apr_0"), "APPROVAL_NOT_FOUND");
});

test("a call with no project, or no sign-in, says which it lacks", async () => {
  const local = await connect();
  like(await local.error("r.project().summary()"), { code: "PROJECT_REQUIRED" });
  like(await cli(["status", "--server", server.origin, "--json"]), {
    status: 2,
    json: { error: { code: "NOT_SIGNED_IN" } },
  });
});

test("a request that cannot pause waits for approval, which is given once", async () => {
  const guarded = await serve({ config: '[policy]\nask = ["tier.set"]' });
  const headers = { authorization: `Bearer ${(await guarded.token("admin", "acme")).token}` };
  const send = () =>
    request(`${guarded.origin}/tiers/v1/team`, { method: "POST", headers, body: {} });
  const waiting = await send();
  like(waiting, refusal(403, "APPROVAL_REQUIRED"));
  const decide = (verdict) =>
    guarded.command(["approvals", verdict, waiting.json.approval.id, "--json"]);
  like(await decide("approve"), { status: 0 });
  like(await decide("reject"), { json: { error: { code: "APPROVAL_CONFLICT" } } });
  like(await send(), { status: (status) => status < 300 });
});

test("an upload says whether its URL, its bytes or its connection was at fault", async () => {
  const content = [{ sha256: createHash("sha256").update("right").digest("hex"), size: 5 }];
  const plan = await rest("POST", "/content/v1/plans", { project_id: await provision(), content });
  const { url } = plan.json.missing[0].parts[0];
  const put = (to, body) => request(to, { method: "PUT", body });
  like(await put(url.replace("size=5", "size=6"), "right"), refusal(403, "UPLOAD_URL_INVALID"));
  like(await put(url, "wrong"), refusal(400, "CONTENT_DIGEST_MISMATCH"));
  const { pathname, search } = new URL(url);
  assert.match(await breakOff(begin("PUT", pathname + search)), /"CONTENT_UPLOAD_FAILED"/);
});

test("a cancelled plan cannot be committed", async () => {
  const spec = { project: await provision(), subdomains: { set: ["cancelled"] } };
  const { plan_id, operation_id } = (await rest("POST", "/apply/v1/plans", { spec })).json;
  await agent.value(`r.operations.cancel("${operation_id}")`);
  like(await rest("POST", `/apply/v1/plans/${plan_id}/commit`, {}), {
    json: { code: "OPERATION_CANCELLED" },
  });
});

test("a function that throws is told from one that runs out of time", async () => {
  const project_id = await provision();
  const replace = {
    throws: { source: "export default () => { throw new Error('no') }" },
    spins: { source: "export default () => { for (;;); }", config: { timeout_seconds: 1 } },
  };
  await agent.call("deploy", { project_id, functions: { replace } });
  const invoke = (name) => agent.error(`r.project("${project_id}").functions.invoke("${name}")`);
  like(await invoke("throws"), { code: "FUNCTION_ERROR" });
  like(await invoke("spins"), { code: "FUNCTION_TIMEOUT" });
});

test("a statement stops at the run's deadline", async () => {
  const { calls } = await agent.run(`r.projects.sql("${await provision()}", "${ENDLESS}")`, 1);
  like(calls, [{ path: "projects.sql", code: "SQL_TIMEOUT" }]);
});

test("a deploy that is killed in a migration is recorded as interrupted", async () => {
  const local = await connect();
  const { project_id } = await local.value("r.projects.provision()");
  const migrations = [{ id: "1", sql: `CREATE TABLE t AS ${ENDLESS}` }];
  const spec = join(folder({ "spec.json": { database: { migrations } } }), "spec.json");
  const deploy = start(["deploy", spec, "--project", project_id], { home: local.home });
  const history = async () => (await local.value(`r.operations.list("${project_id}")`)).operations;
  await eventually(async () => (await history())[0].status === "migrating");
  deploy.kill("SIGKILL");
  await deploy.exited;
  await local.call("deploy", { project_id, ...page });
  like(await history(), [{ status: "ready" }, { error: { code: "DEPLOY_INTERRUPTED" } }]);
});

test("up says which leave, link, clone or check failed", async () => {
  const local = await connect([], { cwd: folder({ "index.html": "1" }) });
  const up = async (manifest, input = { yes: true }) => {
    write(local.cwd, { "run402.json": manifest });
    return (await local.call("up", input)).diagnostics.map(({ code }) => code);
  };
  const functions = { replace: { f: { source: "export default () => new Response()" } } };
  const check = { id: "gone", path: "/gone.js", expect: { status: 200 } };
  like(await up({ release: page }, {}), ["UP_APPROVAL_REQUIRED"]);
  like(await up({ release: { ...page, functions }, verify: { http: [check] } }), ["VERIFY_FAILED"]);
  const removal = { release: { functions: { replace: {} } }, lifecycle: { prune: "disabled" } };
  like(await up(removal, { yes: true, allow_prune: true }), ["PRUNE_DISABLED"]);
  write(local.cwd, { ".run402/project.json": "<<<<<<< HEAD" });
  like(await up({ release: page }), ["INVALID_LINK"]);
  const nowhere = `https://127.0.0.1:${await freePort()}/app.git`;
  like((await cli(["up", nowhere, "--yes", "--json"])).json, {
    diagnostics: [{ code: "CLONE_FAILED" }],
  });
});

test("content that has gone from the disk is runcell's fault, and not the caller's", async () => {
  const local = await connect();
  const { project_id } = await local.value("r.projects.provision()");
  await local.value(`r.assets.put("${project_id}", "a.txt", "a")`);
  rmSync(join(local.home, "content"), { recursive: true });
  like(await local.error(`r.assets.get("${project_id}", "a.txt")`), { code: "INTERNAL_ERROR" });
});

test("where no cell can start, nothing runs", async () => {
  const starved = 'ulimit -v 400000; exec "$0" run --json -e 1';
  const { json } = await execute("sh", ["-c", starved, binary], {
    env: { RUNCELL_HOME: folder() },
  });
  like(json, { status: "error", error: { code: "SANDBOX_UNAVAILABLE" } });
});

test("every code is asserted by some test", () => {
  const read = (path) => readFileSync(join(root, path), "utf8");
  const under = (name) =>
    readdirSync(join(root, name), { recursive: true }).map((file) => join(name, file));
  const scripts = under("tests").filter((path) => path.endsWith(".mjs"));
  const rust = ["src", "platform/src"].flatMap(under).filter((path) => path.endsWith(".rs"));
  const unitTests = rust.map((path) => read(path).split("#[cfg(test)]")[1]);
  const words = new Set([...scripts.map(read), ...unitTests].join(" ").match(/\w+/g));
  const declared = [...read("sdk-bindings/src/code.rs").matchAll(/(\w+) = "(\w+)", \d+;/g)];
  const unasserted = declared.filter(
    ([, variant, name]) => !words.has(name) && !words.has(variant),
  );
  assert.ok(declared.length > 0);
  assert.deepEqual(
    unasserted.map(([line]) => line),
    [],
  );
});
