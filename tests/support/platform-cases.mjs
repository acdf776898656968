// What the platform does, whichever store it stands on.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { describe, test } from "node:test";
import { dataCases } from "./data-cases.mjs";
import { handler, hostingCases, route } from "./hosting-cases.mjs";
import { like } from "./runcell.mjs";
import { httpServer } from "./servers.mjs";
import { request, serve, stores } from "./team.mjs";

const json = JSON.stringify;
const table = { id: "001", sql: "CREATE TABLE notes (id integer PRIMARY KEY, body text NOT NULL)" };

export async function platformCases(store) {
  const outside = await httpServer();
  const server = await serve({
    env: await stores[store](),
    config: `[functions]\nfetch_hosts = ["${new URL(outside.origin).host}"]`,
  });
  const agent = await server.connect((await server.token("admin", "acme")).token);

  async function project(spec) {
    const { project_id: id, site_url: site } = await agent.value(
      "r.projects.provision({ name: 'app' })",
    );
    const bound = (code) => `const p = r.project("${id}"); ${code}`;
    const self = {
      id,
      site,
      run: (code) => agent.run(bound(code)),
      value: (code) => agent.value(bound(code)),
      error: (code) => agent.error(bound(code)),
      get: (path, options) => request(site, { path, ...options }),
      attempt: (next, options) => agent.call("deploy", { project_id: id, ...next, ...options }),
      async deploy(next, options = { allow_warnings: true }) {
        const result = await self.attempt(next, options);
        assert.equal(result.error, undefined);
        return result;
      },
    };
    return Object.assign(self, { first: spec && (await self.deploy(spec)) });
  }

  describe(`deploy, ${store}`, () => {
    test("a page, a function and a table work over HTTP", async () => {
      const notes = handler(`
        if (request.method === "POST") await r.sql("INSERT INTO notes VALUES ($1, $2)", [1, await request.text()], { allow_write: true });
        return Response.json((await r.sql("SELECT * FROM notes")).rows);`);
      const app = await project();
      const spec = {
        site: { replace: { "index.html": "<h1>Hi</h1>" } },
        functions: { replace: { notes } },
        database: { migrations: [table] },
      };
      const { urls } = await app.deploy(
        { ...spec, routes: { replace: [route("/api/*", "notes")] } },
        {},
      );
      like(await request(urls.site), {
        status: 200,
        text: "<h1>Hi</h1>",
        headers: { "content-type": /^text\/html/ },
      });
      assert.deepEqual((await app.get("/api/x", { method: "POST", body: "'); --é" })).json, [
        { id: 1, body: "'); --é" },
      ]);
      like(await app.value("p.summary()"), {
        health: { status: "healthy" },
        functions: [{ name: "notes", routes: ["/api/*"] }],
      });
    });

    test("a bad spec names its field and changes nothing", async () => {
      const app = await project({ site: { replace: { "index.html": "1" } } });
      const withFunction = (fields) => ({
        functions: { replace: { f: { ...handler("return new Response()"), ...fields } } },
      });
      for (const [spec, code, message] of [
        [{ site: { replace: {}, colour: 1 } }, "INVALID_SPEC", /site.*colour/],
        [{ site: { replace: { "../x": "1" } } }, "INVALID_SPEC", /\.\.\/x/],
        [{ site: { replace: { ".env": "1" } } }, "INVALID_SPEC", /\.env/],
        [{ site: { replace: { a: { path: "/etc/passwd" } } } }, "INVALID_SPEC", /manifest on disk/],
        [{ secrets: { set: { KEY: "hunter22" } } }, "INVALID_SPEC", /^(?!.*hunter22).*never holds/],
        [{ database: { expose: { tables: ["a"] } } }, "INVALID_SPEC", /database.expose/],
        [withFunction({ capabilities: ["a"] }), "UNSUPPORTED_FEATURE", /capabilities/],
        [withFunction({ deps: ["left-pad"] }), "INVALID_SPEC", /deps.*npm install left-pad/],
        [
          withFunction({ source: "import fs from 'node:fs'; export default () => fs" }),
          "UNSUPPORTED_FEATURE",
          /node:fs/,
        ],
        [withFunction({ source: "export default (" }), "INVALID_SPEC", /functions.f`: source: /],
        [withFunction({ config: { timeoutSeconds: 11 } }), "TIER_LIMIT_EXCEEDED", /10/],
        [{ routes: { replace: [route("/a", "missing")] } }, "INVALID_SPEC", /missing/],
        [
          { secrets: { require: ["ABSENT"] } },
          "WARNINGS_REQUIRE_CONFIRMATION",
          /MISSING_REQUIRED_SECRET/,
        ],
        [{ site: { replace: {} } }, "WARNINGS_REQUIRE_CONFIRMATION", /SITE/],
        [
          { site: { replace: { "index.html": { sha256: "0".repeat(64), size: 1 } } } },
          "CONTENT_MISSING",
          /./,
        ],
      ]) {
        like((await app.attempt(spec)).error, { code, message }, json(spec));
      }
      like(await app.value("p.apply.listReleases()"), {
        releases: [{ release_id: app.first.release_id }],
      });
    });

    test("omitted slices carry forward, a key repeats its result, and rollback keeps the schema", async () => {
      const app = await project({ site: { replace: { "index.html": "one", "a.txt": "a" } } });
      const next = {
        site: { patch: { put: { "index.html": "two" } } },
        database: { migrations: [table] },
      };
      const second = await app.deploy(next, { idempotency_key: "k" });
      like(second, {
        rehearsal: { status: "passed" },
        diff: { site: { changed: ["index.html"] } },
      });
      like([await app.get("/"), await app.get("/a.txt")], [{ text: "two" }, { text: "a" }]);
      const back = `p.apply.rollback("${app.first.release_id}"`;
      like(await app.error(`${back})`), { code: "CONFIRM_REQUIRED" });
      await app.value(`${back}, { plan_only: true })`);
      like(await app.get("/"), { text: "two" });
      like(await app.value(`${back}, { confirm: true })`), { migrations_kept: ["001"] });
      like(await app.deploy(next, { idempotency_key: "k" }), { release_id: second.release_id });
      like(
        [await app.get("/"), await app.value("p.sql('SELECT * FROM notes')")],
        [{ text: "one" }, { rows: [] }],
      );
    });

    test("deploys at once never lose one another's files", async () => {
      const app = await project({ site: { replace: { "index.html": "1" } } });
      const names = ["a", "b", "c", "d"];
      const results = await Promise.all(
        names.map((name) => app.attempt({ site: { patch: { put: { [name]: name } } } })),
      );
      assert.ok(results.some(({ error }) => !error));
      for (const [at, { error }] of results.entries()) {
        like(
          [error?.code, (await app.get(`/${names[at]}`)).status],
          error ? ["BASE_RELEASE_CONFLICT", 404] : [undefined, 200],
        );
      }
    });

    test("migrations run once, all or none, and a backup restores", async () => {
      const app = await project({
        database: { migrations: [table] },
        site: { replace: { "index.html": "1" } },
      });
      await app.value(`p.sql("INSERT INTO notes VALUES (1, 'kept')", [], { allow_write: true })`);
      const migrate = (migrations) =>
        app.attempt({ database: { migrations } }, { allow_warnings: true });
      const tables = async () => (await app.value("p.getSchema()")).tables.map(({ name }) => name);
      like(await migrate([{ ...table, sql: "SELECT 1" }]), {
        error: { code: "MIGRATION_CHECKSUM_MISMATCH" },
      });
      like(await migrate([{ id: "002", sql: "CREATE TABLE a (x text); COMMIT; SELECT missing" }]), {
        error: { code: "MIGRATION_FAILED" },
      });
      const broken = [
        { id: "002", sql: "CREATE TABLE a (x text)" },
        { id: "003", sql: "CREATE TABLE notes (x text)" },
      ];
      for (const no_rehearse of [false, true]) {
        like(
          await app.error(
            `p.apply(${json({ database: { migrations: broken } })}, ${json({ no_rehearse })})`,
          ),
          { code: "MIGRATION_FAILED" },
        );
      }
      assert.deepEqual(await tables(), ["notes"]);
      like(await app.value("p.backups()"), { backups: [{ reason: "before 001" }] });
      const own =
        "BEGIN; INSERT INTO notes VALUES (2, 'half'); INSERT INTO notes VALUES (1, 'twice'); COMMIT;";
      const outside = { database: { migrations: [{ id: "002", sql: own, transaction: "none" }] } };
      like(
        await app.error(`p.apply(${json(outside)}, { no_rehearse: true, allow_warnings: true })`),
        { code: "MIGRATION_FAILED" },
      );
      const loose = "CREATE TABLE kid (body text REFERENCES notes (body))";
      like(await migrate([{ id: "002", sql: loose }]), { error: { code: "MIGRATION_FAILED" } });
      const serial = await migrate([{ id: "004", sql: "CREATE TABLE s (id serial primary key)" }]);
      like(
        serial,
        store === "embedded"
          ? { error: { message: /PostgreSQL/ } }
          : { rehearsal: { status: "passed" } },
      );

      const sql = "DROP TABLE notes";
      const dropped = await migrate([table, { name: "drop", sql }]);
      like(dropped, {
        diff: {
          migrations: {
            new: [`drop_${createHash("sha256").update(sql).digest("hex").slice(0, 16)}`],
            noop: ["001"],
          },
        },
      });
      assert.ok(!(await tables()).includes("notes"));
      for (const option of ["plan_only", "confirm"]) {
        like(await app.value(`p.restore("${dropped.backup_id}", { ${option}: true })`), {
          migrations_undone: dropped.diff.migrations.new,
        });
      }
      like(await app.attempt({ database: { migrations: [{ id: "005", sql_ref: sql }] } }), {
        error: { message: /MIGRATION_SCHEMA_SHRINKING/ },
      });
      like(
        await app.attempt({ database: { migrations: [{ id: "005", sql: "DELETE FROM notes;" }] } }),
        { error: { message: /MIGRATION_SCHEMA_SHRINKING/ } },
      );
      like(await app.value("p.sql('SELECT body FROM notes')"), { rows: [{ body: "kept" }] });
    });

    test("SQL reads unless allowed, and stays inside its project", async () => {
      const app = await project({ database: { migrations: [table] } });
      const values = [2147483647, "é'\""];
      like(
        await app.value(
          `p.sql("INSERT INTO notes VALUES ($1, $2) RETURNING *", ${json(values)}, { allow_write: true })`,
        ),
        { rows: [{ id: values[0], body: values[1] }] },
      );
      like(
        await app.value(
          "p.sql('SELECT 9007199254740993 AS big, 1.5 AS real, NULL AS nothing_here, count(*) AS n FROM notes')",
        ),
        {
          rows: [{ big: "9007199254740993", real: 1.5, nothing_here: null, n: 1 }],
        },
      );
      like(await app.error("p.sql('DELETE FROM notes')"), { code: "SQL_READ_ONLY" });
      for (const sql of [
        "COMMIT; DELETE FROM notes",
        "SELECT 1; DELETE FROM notes",
        "WITH d AS (DELETE FROM notes RETURNING 1) SELECT 1",
      ]) {
        like(await app.error(`p.sql(${json(sql)})`), { code: /^SQL_/ });
      }
      for (const sql of [
        `ATTACH '${server.store}' AS other`,
        `VACUUM INTO '${server.home}/copy'`,
        "SELECT load_extension('x')",
        "SELECT pg_read_file('/etc/hostname')",
        "COPY notes TO PROGRAM 'true'",
        "SET ROLE runcell",
        "SELECT * FROM projects",
      ]) {
        like(
          await app.error(`p.sql(${json(sql)}, [], { allow_write: true })`),
          { code: /^SQL_/ },
          sql,
        );
      }
      const endless =
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n";
      like(
        await agent.call("run", {
          code: `r.projects.sql("${app.id}", "${endless}")`,
          timeout_seconds: 1,
        }),
        { error: { code: /TIMEOUT/ } },
      );
      like(await app.value("p.sql('SELECT count(*) AS n FROM notes')"), { rows: [{ n: 1 }] });
    });

    test("SQL binds by number, keeps its types, and is refused before it grows", async () => {
      const app = await project({ database: { migrations: [table] } });
      const cast = await agent.run(
        `r.projects.sql("${app.id}", "SELECT $2::text AS b, $1::text AS a", ["x", "y"])`,
      );
      like(
        cast,
        store === "embedded"
          ? { error: { message: /CAST/ } }
          : { value: { rows: [{ a: "x", b: "y" }] } },
      );
      const writing =
        store === "embedded"
          ? "INSERT INTO notes VALUES (7, '8') RETURNING *"
          : "WITH made AS (INSERT INTO notes VALUES (7, '8') RETURNING *) SELECT * FROM made";
      like(await app.value(`p.sql(${json(writing)}, [], { allow_write: true })`), {
        rows: [{ id: 7, body: "8" }],
      });
      like(await app.error(`p.sql("x " + "/*''".repeat(200000))`), { code: "SQL_ERROR" });
      assert.equal(
        await app.value(
          "(await Promise.all(Array.from({ length: 30 }, () => p.sql('SELECT 1')))).length",
        ),
        30,
      );
      if (store !== "embedded") return;
      like(await app.error("p.sql('SELECT zeroblob(20000000) AS a, zeroblob(20000000) AS b')"), {
        code: "REPLY_TOO_LARGE",
      });
    });

    test("a project's keys stop working once they are replaced", async () => {
      const app = await project();
      const key = async () =>
        (
          await server.command([
            "call",
            "projects.keys",
            "--org",
            "acme",
            "--project",
            app.id,
            "--json",
          ])
        ).json.service_key;
      const status = async (secret) =>
        (
          await request(`${server.origin}/projects/v1/admin/${app.id}/schema`, {
            headers: { apikey: secret },
          })
        ).status;
      const old = await key();
      assert.equal(await status(old), 200);
      await app.value("p.rotateKeys({ confirm: true })");
      assert.deepEqual([await status(old), await status(await key())], [401, 200]);
    });

    test("assets are public or private, and a prune needs the plan's values", async () => {
      const app = await project({ site: { replace: { "index.html": "1" } } });
      const { url } = await app.value("p.assets.put('img/a b.svg', '<svg/>')");
      like(await request(url), {
        text: "<svg/>",
        headers: { "content-security-policy": /sandbox/ },
      });
      like(await app.value("p.assets.put('img/own.txt', 'mine', { visibility: 'private' })"), {
        url: null,
      });
      await app.deploy({
        assets: {
          put: [
            { key: "img/own.txt", source: "mine" },
            { key: "img/a b.svg", source: "<g/>" },
          ],
        },
      });
      like(
        [await app.get("/_blob/img/own.txt"), await app.value("p.assets.get('img/own.txt')")],
        [{ status: 404 }, "mine"],
      );
      const sync = (confirm) => ({
        assets: {
          put: [{ key: "img/new.txt", source: "new" }],
          sync: { prefix: "img/", prune: true, confirm },
        },
      });
      like(await app.attempt(sync()), { error: { code: "ASSET_SYNC_CONFIRMATION_REQUIRED" } });
      const planned = async () => {
        const { base_revision, delete_set_digest, expected_delete_count } = (
          await app.value(`p.apply.plan(${json(sync())})`)
        ).asset_sync;
        return { base_revision, delete_set_digest, expected_delete_count };
      };
      const stale = await planned();
      await app.value("p.assets.put('img/late.txt', 'late')");
      like(await app.attempt(sync(stale)), { error: { code: "ASSET_SYNC_DRIFT" } });
      await app.deploy(sync(await planned()));
      like(await app.value("p.assets.ls()"), { assets: [{ key: "img/new.txt" }] });
    });

    test("a subdomain has one owner, and a deleted project is gone", async () => {
      const claim = { site: { replace: { "index.html": "mine" } }, subdomains: { set: ["shop"] } };
      const [owner, other, site] = [
        await project(claim),
        await project(),
        `http://shop.localhost:${server.port}`,
      ];
      like(
        [await other.attempt(claim), await request(site)],
        [{ error: { code: "SUBDOMAIN_TAKEN" } }, { text: "mine" }],
      );
      await owner.value("p.delete({ confirm: true })");
      like(
        [await owner.error("p.get()"), await request(site)],
        [{ code: "PROJECT_NOT_FOUND" }, { status: 404 }],
      );
      await other.deploy(claim);
    });
  });

  dataCases({ store, server, agent, project });
  hostingCases({ store, server, outside, project });
}
