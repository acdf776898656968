// Users take their data out while runcell serves, and bring it to another home.
import assert from "node:assert/strict";
import { readFileSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { cli, eventually, folder, like, start, write } from "./support/runcell.mjs";
import { postgres, request, serve } from "./support/team.mjs";

const source = `export default async (request) => {
  if (request.method === "POST") await r.transaction([{ sql: "INSERT INTO t VALUES (1)" }, { sql: "INSERT INTO t VALUES (-1)" }], { allow_write: true });
  console.log("seen", new URL(request.url).search);
  const [{ n, sum }] = (await r.sql("SELECT count(*) AS n, sum(x) AS sum FROM t")).rows;
  return Response.json({ n, sum, secret: process.env.KEY?.length });
}`;
const spec = {
  site: { replace: { "index.html": "page", "empty.txt": "" } },
  database: { migrations: [{ id: "1", sql: "CREATE TABLE t (x integer)" }] },
  functions: { replace: { f: { source } } },
  routes: { replace: [{ pattern: "/f", target: { type: "function", name: "f" } }] },
  assets: { put: [{ key: "own/a.txt", source: "private", visibility: "private" }] },
  subdomains: { set: ["shop"] },
};
const deploy = (server, id) =>
  server.command(["deploy", "-", "--project", id, "--json"], { input: JSON.stringify(spec) });

async function shop(env) {
  const server = await serve({ env });
  const { id } = (await server.command(["call", "projects.provision", '{"name":"shop"}'])).json;
  const { urls } = (await deploy(server, id)).json;
  await server.command(["secrets", "set", "KEY"], { input: "a-MARKER-secret" });
  await request(`${urls.site}/f`, { method: "POST" });
  return { server, id, url: urls.site };
}

for (const [store, prepare] of Object.entries({ embedded: () => ({}), PostgreSQL: postgres })) {
  describe(store, async () => {
    const { server, id, url } = await shop((await prepare()).env);
    const elsewhere = async (file) => {
      const [home, { env }] = [folder(), await prepare()];
      if (!file.endsWith("shop.tar")) {
        const wrongKey = { ...env, RUNCELL_MASTER_KEY: "w".repeat(32) };
        like(await cli(["restore", file], { home, env: wrongKey }), {
          stderr: /another master key/,
        });
      }
      const restored = (await cli(["restore", file, "--json"], { home, env })).json;
      const other = await serve({ home, env });
      const get = (path) => request(`http://shop.localhost:${other.port}${path}`);
      return { restored, other, get };
    };

    test("a backup that is taken during writes restores everything", async () => {
      const { token } = await server.token("admin", "local");
      write(server.home, { "content-api.yaml": "own" });
      if (store === "PostgreSQL") {
        const hidden = "CREATE TABLE hidden AS SELECT 1 AS x";
        for (const sql of [
          hidden,
          "ALTER TABLE hidden ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
        ])
          like(await server.command(["sql", sql, "--allow-write"]), { status: 0 });
      }
      let isDone = false;
      const writing = (async () => {
        while (!isDone) like(await request(`${url}/f`, { method: "POST" }), { status: 200 });
      })();
      const { file } = (await server.command(["backup", "--json"], { cwd: folder() })).json;
      isDone = true;
      await writing;
      assert.equal(statSync(file).mode & 0o777, 0o600);

      const { other, get } = await elsewhere(file);
      assert.equal(readFileSync(join(other.home, "content-api.yaml"), "utf8"), "own");
      like(
        [await get("/"), (await get("/f")).json],
        [{ text: "page" }, { n: (n) => n >= 2, sum: 0, secret: 15 }],
      );
      if (store === "PostgreSQL") {
        const count = async () =>
          (await other.command(["sql", "SELECT x FROM hidden", "--json"])).json.rows.length;
        const before = await count();
        await other.command([
          "sql",
          "ALTER TABLE hidden NO FORCE ROW LEVEL SECURITY",
          "--allow-write",
        ]);
        assert.deepEqual([before, await count()], [0, 1]);
      }
      const agent = await other.connect(token);
      like(
        await agent.value(
          "const p = r.project(); Promise.all([p.get(), p.assets.get('own/a.txt'), p.backups(), p.functions.logs('f', { tail: 1 })])",
        ),
        [{ id }, "private", { backups: [{ reason: "before 1" }] }, { logs: [{ message: /seen/ }] }],
      );
      const back =
        "const p = r.project(); p.restore((await p.backups()).backups[0].backup_id, { confirm: true })";
      like(await agent.value(back), { migrations_undone: ["1"] });
      like((await other.command(["restore", file, "--json"])).json, {
        projects: [],
        notes: [/here already/],
      });
    });

    test("an export becomes a project of another home, without its secrets", async () => {
      const file = join(folder(), "shop.tar");
      like(await server.command(["export", "shop", file]), { stdout: `${file}\n` });
      like(await server.command(["export", id, file]), { status: 2, stderr: /exists already/ });

      const { restored, other, get } = await elsewhere(file);
      like(restored, { projects: [{ project_id: id, name: "shop" }], notes: [/secrets set KEY/] });
      like(
        [await get("/"), await get("/empty.txt"), await get("/_blob/own/a.txt")],
        [{ text: "page" }, { status: 200 }, { status: 404 }],
      );
      like((await get("/f")).json, { n: (n) => n >= 2, secret: undefined });
      like((await deploy(other, id)).json, { diff: { is_noop: true } });
      like((await other.command(["restore", file, "--json"])).json, {
        projects: [{ project_id: (copy) => copy !== id }],
        notes: [/KEY/, /subdomain `shop`/],
      });
    });
  });
}

test("an archive that is cut, changed or another store's restores nothing", async () => {
  const { server, id } = await shop();
  const cwd = folder();
  await server.command(["backup", "all.tar"], { cwd });
  for (const name of ["cut.tar", "changed.tar"])
    await server.command(["export", id, "-o", name], { cwd });
  truncateSync(join(cwd, "cut.tar"), 9000);
  writeFileSync(
    join(cwd, "changed.tar"),
    readFileSync(join(cwd, "changed.tar"), "latin1").replace("private\0", "altered\0"),
    "latin1",
  );
  const home = folder();
  await cli(["call", "projects.list"], { home });
  for (const [name, message] of [
    ["cut.tar", /cut short|missing/],
    ["changed.tar", /changed/],
    ["all.tar", /master key/],
    ["none.tar", /there is no/],
  ]) {
    like(
      (await cli(["restore", name, "--json"], { home, cwd })).json,
      { error: { code: "INVALID_ARCHIVE", message } },
      name,
    );
  }
  like((await cli(["call", "projects.list"], { home })).json, { projects: [] });
});

test("logs --follow prints each line once", async () => {
  const { server, url } = await shop();
  const follower = start(["logs", "--follow", "--json"], { home: server.home });
  let output = "";
  follower.stdout.on("data", (chunk) => (output += chunk));
  const messages = () =>
    output
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line).message);
  await eventually(() => messages().length === 1);
  const queries = Array.from({ length: 30 }, (_, at) => `?${at}`);
  await Promise.all(queries.map((query) => request(`${url}/f${query}`)));
  await eventually(() => messages().length > 30);
  await request(`${url}/f?last`);
  await eventually(() => messages().includes("seen ?last"));
  assert.deepEqual(
    messages().sort(),
    ["", ...queries, "?last"].map((query) => `seen ${query}`).sort(),
  );
});
