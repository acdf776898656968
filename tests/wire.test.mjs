import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { mock, test } from "node:test";
import { run402 } from "@run402/sdk/node";
import { cli, connect, execute, folder, like, notes, write } from "./support/runcell.mjs";
import { httpServer, tool } from "./support/servers.mjs";
import { request, serve } from "./support/team.mjs";

const server = await serve();
const { token } = await server.token("admin", "acme");
const authorization = `Bearer ${token}`;
const allow = (address) =>
  server.command(["wallets", "allow", address, "--role", "admin", "--org", "acme"]);
const rest = (method, path, body, headers = { authorization }) =>
  request(server.origin + path, { method, body, headers });
Object.assign(process.env, { RUN402_API_BASE: server.origin, RUN402_CONFIG_DIR: folder() });
const sdk = run402({ disablePaidFetch: true });
const { address } = await sdk.allowance.create();

test("Run402's SDK ships an app and operates it", async () => {
  await assert.rejects(sdk.projects.provision({ name: "sdk" }), /not allowed/);
  await allow(address);
  const { project_id: id, anon_key } = await sdk.projects.provision({ name: "sdk" });
  const source =
    "export default () => { console.log('called'); return Response.json({ length: process.env.KEY.length }, { headers: { 'set-cookie': 'a=1' } }) }";
  const { urls } = await (
    await sdk.project(id)
  ).apply({
    site: { replace: { "index.html": "<h1>SDK</h1>" } },
    functions: { replace: { hello: { runtime: "node22", source } } },
    database: { migrations: [{ id: "001", sql: "CREATE TABLE t (x text)" }] },
  });
  like(await request(urls.site), { text: "<h1>SDK</h1>" });
  await sdk.projects.sql(id, "INSERT INTO t VALUES ($1)", ["a"]);
  like(await sdk.projects.sql(id, "SELECT * FROM t"), { rows: [{ x: "a" }] });
  await sdk.secrets.set(id, "KEY", "12345");
  like(await sdk.secrets.list(id), { secrets: [{ key: "KEY" }] });
  like(await sdk.functions.invoke(id, "hello"), { status: 200, body: { length: 5 } });
  like(await sdk.functions.logs(id, "hello"), { logs: [{ message: "called" }] });
  const apikey = { apikey: anon_key };
  like(await rest("GET", "/functions/v1/hello", undefined, apikey), {
    headers: { "content-security-policy": "sandbox", "set-cookie": undefined },
  });
  like(await rest("POST", `/projects/v1/admin/${id}/sql`, "SELECT 1", apikey), {
    status: (status) => [401, 403].includes(status),
  });
  like((await rest("GET", "/mailboxes/v1")).json, { code: "UNSUPPORTED_FEATURE" });
});

test("an expired, forged or foreign signature is refused", async () => {
  async function signed() {
    let header;
    const fetch = async (_, { headers }) => (
      (header = new Headers(headers).get("sign-in-with-x")),
      Response.json({})
    );
    await run402({ fetch }).tier.status();
    return header;
  }
  const status = async (header) =>
    (await rest("GET", "/agent/v1/whoami", undefined, { "sign-in-with-x": header })).status;
  const good = await signed();
  mock.timers.enable({ apis: ["Date"], now: Date.now() - 600_000 });
  const expired = await signed();
  mock.timers.reset();
  process.env.RUN402_API_BASE = "https://elsewhere.example";
  const foreign = await signed();
  process.env.RUN402_API_BASE = server.origin;
  const forged = btoa(JSON.stringify({ ...JSON.parse(atob(good)), nonce: "0".repeat(32) }));
  assert.deepEqual(
    await Promise.all([good, expired, foreign, forged, "junk"].map(status)),
    [200, 401, 401, 401, 401],
  );
});

test("an upload must match its hash and its URL", async () => {
  const { project_id } = (await rest("POST", "/projects/v1", { name: "uploads" })).json;
  const content = [{ sha256: createHash("sha256").update("right").digest("hex"), size: 5 }];
  const missing = async () =>
    (await rest("POST", "/content/v1/plans", { project_id, content })).json.missing;
  const [
    {
      parts: [{ url }],
    },
  ] = await missing();
  const put = async (to, body) => (await request(to, { method: "PUT", body })).status;
  const earlier = url.replace(/(?<=expires=)\d+/, (time) => time - 7200);
  assert.notEqual(earlier, url);
  like(
    [
      await put(url, "wrong"),
      await put(url, "right and more"),
      await put(earlier, "right"),
      await missing(),
    ],
    [400, 400, 403, [{}]],
  );
  like([await put(url, "right"), await missing()], [200, []]);
});

test("up ships from another home, by wallet and through the proxy", async () => {
  const [home, cwd] = [folder(), notes()];
  const wallet = (await cli(["wallets", "create", "--json"], { home })).json;
  await allow(wallet.address);
  const agent = await connect(["--gateway", server.origin], { home, cwd });
  const proxy = await connect(["--server", server.origin, "--allow-writes"], {
    cwd: notes(),
    env: { RUNCELL_TOKEN: token },
  });
  for (const client of [agent, proxy]) {
    const { status, project, diagnostics } = await client.call("up", { yes: true });
    like([status, diagnostics], ["succeeded", []]);
    like(
      await request(`${project.public_origin}/api/notes`, { method: "POST", body: { body: "a" } }),
      { status: 201 },
    );
    like(await client.value(`r.projects.sql("${project.id}", "SELECT body FROM notes")`), {
      rows: [{ body: "a" }],
    });
    like(
      await client.call("deploy", {
        project_id: project.id,
        site: { patch: { put: { "a.txt": "a" } } },
      }),
      { release_id: /./ },
    );
    like(await client.error(`r.projects.keys("${project.id}")`), { code: "SECRET_REQUIRES_CLI" });
  }
  like([await agent.run("1"), await agent.call("status", {})], [{ wallet }, { wallet }]);
});

test("uploads skip what the server has, and survive a dropped connection", async () => {
  const uploads = [];
  const flaky = await httpServer(async ({ method, url, headers, bytes, send, response }) => {
    if (method === "PUT" && uploads.push(url) === 1) return void response.writeHead(200).destroy();
    const answer = await request(server.origin, { method, path: url, headers, body: bytes });
    send(answer.status, answer.bytes, answer.headers);
  });
  const [home, cwd] = [folder(), folder({ "index.html": "1", "large.bin": randomBytes(3 << 20) })];
  const up = async () =>
    (
      await cli(["up", "-y", "--json", "--server", flaky.origin], {
        home,
        cwd,
        env: { RUNCELL_TOKEN: token },
      })
    ).json;
  like([await up(), uploads.length], [{ status: "succeeded" }, 3]);
  write(cwd, { "index.html": "2" });
  like([await up(), uploads.length], [{ status: "succeeded" }, 4]);
});

test("a 402 is reported, and never paid", async () => {
  const gateway = await httpServer(({ send }) =>
    send(402, { accepts: [{ amount: "100000", asset: "USDC" }] }),
  );
  const { json } = await cli(
    ["up", "-y", "--json", "--max-spend-usd", "1", "--gateway", gateway.origin],
    { cwd: folder({ "index.html": "1" }) },
  );
  like(json.diagnostics, [{ code: "PAYMENT_REQUIRED", message: /0\.1.*within/ }]);
  assert.ok(
    gateway.requests.every(
      ({ headers }) => !Object.keys(headers).some((name) => name.includes("payment")),
    ),
  );
});

test("a second runcell drives this one through its document, in which schemathesis finds no 5xx", async () => {
  const config = `[api.self]\nspec = "${server.origin}/oapi/v3"\nheaders = { Authorization = "${authorization}" }\nwrites = true`;
  const agent = await connect([], { config });
  const code = `const { project_id } = await r.self.projects.provision({ body: { name: "self" } });
    [project_id, await r.self.projects.sql({ body: { project_id, sql: "SELECT 1 AS one" } })]`;
  const [project, result] = await agent.value(code);
  like(result, { rows: [{ one: 1 }] });
  const cwd = folder({
    "schemathesis.toml": `[parameters]\nproject_id = "${project}"\ntimeout_seconds = 0`,
  });
  const flags = [
    "--checks",
    "not_a_server_error",
    "--max-examples",
    "5",
    "--seed",
    "1",
    "--phases",
    "fuzzing",
    "--suppress-health-check",
    "all",
  ];
  const headers = [
    "-H",
    `Authorization: ${authorization}`,
    "-H",
    `X-Runcell-Project-ID: ${project}`,
  ];
  const { status, stdout } = await execute(
    tool("schemathesis"),
    ["run", `${server.origin}/oapi/v3`, ...headers, ...flags],
    { cwd },
  );
  assert.equal(status, 0, stdout.replace(/=+ WARNINGS.*/s, "").slice(-3000));
  assert.match(stdout, /\d{3,} generated/);
});

test("a gateway is not sent a team server's token, and its odd replies are no crash", async () => {
  const gateway = await httpServer(() => []);
  const options = { home: folder(), env: { RUNCELL_TOKEN: "team-MARKER-token" } };
  like((await cli(["status", "--json", "--gateway", gateway.origin], options)).json, {
    next_actions: [{ command: "runcell wallets create" }],
  });
  like((await cli(["status", "--json"], options)).json, { next_actions: [] });
  await cli(["wallets", "create"], options);
  like(await cli(["secrets", "list", "--project", "p", "--gateway", gateway.origin], options), {
    status: 0,
  });
  like(await cli(["login", "--gateway", gateway.origin], options), { status: 2 });
  like(gateway.requests, [{ headers: { authorization: undefined, "sign-in-with-x": /./ } }]);
});

test("through a gateway, a sql_ref that drops a table is stopped, and rotated keys lock nobody out", async () => {
  const [home, cwd] = [
    folder(),
    folder({ "1.sql": "CREATE TABLE t (x text)", "2.sql": "DROP TABLE t" }),
  ];
  await allow((await cli(["wallets", "create", "--json"], { home })).json.address);
  const run = (...args) => cli([...args, "--gateway", server.origin], { home, cwd });
  const ship = (...ids) => {
    write(cwd, {
      "run402.json": {
        database: { migrations: ids.map((id) => ({ id, sql_ref: { path: `${id}.sql` } })) },
      },
    });
    return run("up", "-y");
  };
  like(
    [await ship("1"), await ship("1", "2")],
    [{ status: 0 }, { status: 1, stderr: /MIGRATION_SCHEMA_SHRINKING/ }],
  );
  const { project_id } = (await run("call", "projects.get")).json;
  like(await run("call", "projects.rotateKeys", JSON.stringify({ project_id }), "--confirm"), {
    status: 0,
  });
  like(await run("sql", "DELETE FROM t", "--allow-write"), { status: 0 });
});

test("through a gateway, approvals stay on this machine, and keys outlive a missing wallet", async () => {
  const [home, cwd] = [
    folder({ "runcell.toml": '[policy]\nask = ["project.apply"]' }),
    folder({ "index.html": "a" }),
  ];
  await allow((await cli(["wallets", "create", "--json"], { home })).json.address);
  const run = (...args) => cli([...args, "--gateway", server.origin], { home, cwd });
  const [approve] = (await run("up", "-y")).stderr.match(/(?<=^ +runcell )approvals.*/m);
  like(await cli(["approvals", "list"], { home }), { stdout: /project\.apply/ });
  like(
    [await cli(approve.split(" "), { home }), await run("up", "-y")],
    [{ status: 0 }, { status: 0 }],
  );
  rmSync(join(home, "wallet.json"));
  like(
    [
      await run("call", "projects.list"),
      await run("sql", "CREATE TABLE t (x text)", "--allow-write"),
    ],
    [{ status: 2 }, { status: 0 }],
  );
});
