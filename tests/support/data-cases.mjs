// A project's data comes back as it went in, and changes all at once or not at all, on either database.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { handler, route } from "./hosting-cases.mjs";
import { like, seeded } from "./runcell.mjs";

const json = JSON.stringify;
const WRITE = "{ allow_write: true }";
const migration = (sql, id = "1") => ({ database: { migrations: [{ id, sql }] } });

export function dataCases({ store, server, agent, project }) {
  const isSqlite = store === "embedded";

  describe(`data, ${store}`, () => {
    test("a transaction takes effect whole or not at all, from a snippet and a function", async () => {
      const move = handler(`
        const amount = Number(await request.text());
        const results = await r.transaction([
          { sql: "UPDATE a SET n = n + $1 WHERE k = 'to'", params: [amount] },
          { sql: "UPDATE a SET n = n - $1 WHERE k = 'from' RETURNING n", params: [amount] },
        ], ${WRITE});
        return Response.json(results);`);
      const app = await project({
        ...migration(
          "CREATE TABLE a (k text, n integer CHECK (n >= 0)); INSERT INTO a VALUES ('from', 100), ('to', 0)",
        ),
        functions: { replace: { move } },
        routes: { replace: [route("/move", "move")] },
      });
      const send = (body) => app.get("/move", { method: "POST", body });
      like(
        [(await send("30")).json, await send("80")],
        [[{ row_count: 1 }, { rows: [{ n: 70 }] }], { status: 500 }],
      );

      const zero = "{ sql: 'UPDATE a SET n = 0' }";
      like(await app.error(`p.transaction([${zero}])`), { code: "SQL_READ_ONLY" });
      for (const sql of ["SELECT missing", "COMMIT", "/* done */ end"]) {
        like(
          await app.error(`p.transaction([${zero}, { sql: ${json(sql)} }], ${WRITE})`),
          { code: "SQL_ERROR", statement: 1 },
          sql,
        );
      }
      const escape = [
        "/* /* */ x */ COMMIT AND CHAIN",
        "SET TRANSACTION READ WRITE",
        "UPDATE a SET n = 0",
        "/* /* */ x */ COMMIT",
      ];
      like(await app.error(`p.transaction(${json(escape.map((sql) => ({ sql })))})`), {
        code: "SQL_ERROR",
      });
      for (const sql of [
        "BEGIN",
        "start transaction",
        "-- undo\nROLLBACK",
        "SAVEPOINT a",
        "SET search_path = x",
      ]) {
        like(
          await app.error(`p.sql(${json(sql)}, [], ${WRITE})`),
          { message: /transaction\(/ },
          sql,
        );
      }
      like(await app.value("p.transaction([{ sql: 'SELECT n FROM a ORDER BY k' }])"), [
        { rows: [{ n: 70 }, { n: 30 }] },
      ]);
    });

    test("bytes, times, big integers and decimals make the round trip", async () => {
      const columns = isSqlite
        ? "data blob, at text, big integer, amount text"
        : "data bytea, at timestamptz, big bigint, amount numeric";
      const app = await project(migration(`CREATE TABLE t (${columns})`));
      const { below } = seeded(14);
      const digits = (count) => Array.from({ length: count }, () => 1 + below(9)).join("");
      const samples = Array.from({ length: 40 }, (_, at) => [
        Array.from({ length: at }, () => below(256)),
        below(4e9) * 1000 + (at % 2) * below(1000),
        `${at % 2 ? "-" : ""}${digits(1 + (at % 18))}`,
        `${digits(1 + below(20))}.${digits(1 + below(20))}`,
      ]);
      const back = await app.value(`
        const insert = "INSERT INTO t VALUES ($1, $2, $3, $4) RETURNING *";
        const again = async (values) => Object.values((await p.sql(insert, values, ${WRITE})).rows[0]);
        const back = [];
        for (const [bytes, time, big, amount] of ${json(samples)}) {
          const [data, at, ...numbers] = await again(await again([new Uint8Array(bytes), new Date(time), BigInt(big), amount]));
          back.push([data instanceof Uint8Array && [...data], new Date(at).getTime(), ...numbers.map(String)]);
        }
        JSON.stringify(back)`);
      assert.deepEqual(JSON.parse(back), samples);
      like(
        await app.value(
          `p.sql("INSERT INTO t (amount) VALUES ($1) RETURNING amount", [10n ** 30n + 1n], ${WRITE})`,
        ),
        {
          rows: [{ amount: `${10n ** 30n + 1n}` }],
        },
      );
    });

    test("a time compares with the database's own, and a misspelt column is an error", async () => {
      const app = await project(
        migration(
          "CREATE TABLE t (email text, at timestamp DEFAULT CURRENT_TIMESTAMP, price numeric); INSERT INTO t (email) VALUES ('a')",
        ),
      );
      const counts = await app.value(`
        const around = [-60e3, 60e3].map((shift) => new Date(Date.now() + shift));
        const count = async (where, values) => (await p.sql("SELECT floor(count(*)) AS n FROM t WHERE " + where, values)).rows[0].n;
        Promise.all([count("at > $1", [around[0]]), count("at > $1", [around[1]]), count("$1 > at", [around[0].toISOString()]), count("at BETWEEN $1 AND $2", around),
          count("at < ($1)", [around[0]]), count("at < coalesce($1, at)", [around[0]]), count("(at, email) > ($1, '')", [around[0]])])`);
      assert.deepEqual(counts, [1, 0, 0, 1, 0, 0, 1]);
      like(await app.error(`p.sql('DELETE FROM t WHERE "emial" IS NOT NULL', [], ${WRITE})`), {
        code: "SQL_ERROR",
        message: /emial/,
      });
      const price = "1234.567890123456789012";
      like(
        await app.run(`p.sql("UPDATE t SET price = $1 RETURNING price", ["${price}"], ${WRITE})`),
        isSqlite ? { error: { message: /round.*t\.price/ } } : { value: { rows: [{ price }] } },
      );
    });

    test("a decimal is never rounded on its way in", async () => {
      const table = `CREATE TABLE k (id integer PRIMARY KEY, n numeric) ${isSqlite ? "WITHOUT ROWID" : ""}`;
      const app = await project(migration(`${table}; CREATE TABLE t (id integer, n numeric)`));
      for (const name of ["t", "k"]) {
        for (const [id, n] of [
          "2.000000000000000001",
          "12345678901234567.89",
          "1234.567890123456789012",
        ].entries()) {
          like(
            await app.run(
              `p.sql("INSERT INTO ${name} VALUES (${id + 5}, $1) RETURNING n", ["${n}"], ${WRITE})`,
            ),
            isSqlite ? { error: { message: /would round/ } } : { value: { rows: [{ n }] } },
          );
        }
      }
    });

    test("a migration that converts or copies values stops only if it loses some", async () => {
      const first =
        "CREATE TABLE t (price numeric(10, 2), name text, big bigint); INSERT INTO t VALUES (19.99, 'Ada Lovelace', 9007199254740993), (1, 'b', 2)";
      const app = await project(migration(first));
      const rebuilt = (query) =>
        `CREATE TABLE n (price numeric, name text, big bigint); INSERT INTO n ${query}; DROP TABLE t; ALTER TABLE n RENAME TO t`;
      const losses = [
        rebuilt("SELECT * FROM t WHERE big = 2"),
        rebuilt("SELECT price, NULL, big FROM t"),
      ];
      const harmless = [rebuilt("SELECT * FROM t")];
      if (!isSqlite) {
        losses.push(
          ...[
            "price TYPE bigint",
            "price TYPE numeric(10, 1)",
            "name TYPE varchar(3) USING name::varchar(3)",
            "big TYPE double precision",
          ].map((change) => `ALTER TABLE t ALTER ${change}`),
        );
        harmless.push(
          "ALTER TABLE t ALTER price TYPE numeric(14, 4), ALTER name TYPE varchar(50), ALTER big TYPE numeric",
        );
      }
      for (const sql of losses)
        like(
          await app.attempt(migration(sql, "2")),
          { error: { message: /MIGRATION_SCHEMA_SHRINKING/ } },
          sql,
        );
      for (const [at, sql] of harmless.entries())
        like(await app.attempt(migration(sql, `3-${at}`)), { warnings: [] }, sql);
    });

    if (!isSqlite) {
      test("SQL runs as pg_dump, Alembic and people write it", async () => {
        const dump =
          "\\restrict k1\nSELECT set_config('search_path', '', false);\nCREATE TABLE public.t (a text);\n\\unrestrict k1\n";
        const index =
          "BEGIN; COMMIT; CREATE INDEX CONCURRENTLY i ON t (a); BEGIN; INSERT INTO t VALUES ('é;'); COMMIT;";
        const app = await project({
          database: {
            migrations: [
              { id: "1", sql: dump },
              { id: "2", sql: "ALTER TABLE t ADD b integer" },
            ],
          },
        });
        like(await app.attempt(migration(index, "3")), {
          error: { message: /transaction: "none"/ },
        });
        const outside = {
          database: { migrations: [{ id: "3", sql: index, transaction: "none" }] },
        };
        like(await app.attempt(outside, { allow_warnings: true }), { error: undefined });
        const sql = String.raw`SELECT a /* a /* b */ it's */ FROM t WHERE a = E'\xc3\251;'`;
        like(await app.value(`p.sql(${json(sql)})`), { rows: [{ a: "é;" }] });
      });
    }

    if (!isSqlite) {
      test("a read sees what a write sees, and no call finds another's session", async () => {
        const app = await project(
          migration("CREATE TABLE t (id int); ALTER TABLE t ENABLE ROW LEVEL SECURITY"),
        );
        like(
          await app.value(
            `p.sql("WITH x AS (INSERT INTO t VALUES ($1) RETURNING id) SELECT * FROM x; -- one", [2], ${WRITE})`,
          ),
          { rows: [{ id: 2 }] },
        );
        like(
          await app.value("p.sql('SELECT id, current_setting($1) AS zone FROM t', ['TimeZone'])"),
          { rows: [{ id: 2, zone: "UTC" }] },
        );
        like(await app.value("p.sql('EXPLAIN SELECT * FROM t WHERE id = $1', [2])"), {
          row_count: 2,
        });
        like(
          await app.value(
            "p.sql('SELECT $1::numeric[] AS a, $2::int[] AS b', [['0.1234567890123456789', 2], [[1], [2]]])",
          ),
          {
            rows: [{ a: ["0.1234567890123456789", 2], b: [[1], [2]] }],
          },
        );
        like(
          await app.error(
            `await p.sql("CREATE TEMP TABLE own (a int)", [], ${WRITE}); p.sql("TABLE own")`,
          ),
          { message: /does not exist/ },
        );
      });
    }

    test("a migration that destroys data stops, however it is written", async () => {
      const first =
        "DROP TABLE IF EXISTS t; CREATE TABLE t (a integer, b text, c integer); INSERT INTO t VALUES (1, 'b', 3); ALTER TABLE t DROP COLUMN c";
      const app = await project();
      like(await app.attempt(migration(first)), { warnings: [] });
      const losses = [
        "ALTER TABLE t DROP b",
        "DELETE FROM t WHERE 1 = 1",
        "UPDATE t SET b = NULL",
        "ALTER TABLE t RENAME TO old; DROP TABLE old",
      ];
      if (!isSqlite)
        losses.push(
          "DO $$ BEGIN EXECUTE 'DR' || 'OP TABLE t'; END $$",
          "ALTER TABLE t DROP IF EXISTS b CASCADE",
        );
      for (const sql of losses) {
        like(
          await app.attempt(migration(sql, "2")),
          { error: { message: /MIGRATION_SCHEMA_SHRINKING/ } },
          sql,
        );
      }
      const harmless =
        "ALTER TABLE t RENAME b TO name; ALTER TABLE t RENAME TO u; DROP TABLE IF EXISTS never; DELETE FROM u WHERE a = 2";
      like(await app.attempt(migration(harmless, "2")), { warnings: [] });
      like(await app.value("p.sql('SELECT * FROM u')"), { rows: [{ a: 1, name: "b" }] });
      const allowed = { allow_warning_codes: ["MIGRATION_SCHEMA_SHRINKING"] };
      like(await app.attempt(migration("UPDATE u SET name = NULL", "3"), allowed), {
        warnings: [{ affected: ["u.name"] }],
      });
    });

    test("only an agent has credentials taken out of stored text, and is told so", async () => {
      const key = "sk_live_0123456789abcdef";
      const echo = handler("return Response.json((await r.sql('SELECT v FROM t')).rows)");
      const app = await project({
        ...migration(
          `CREATE TABLE t (v text, n bigint); INSERT INTO t VALUES ('film production ${key}', 130005)`,
        ),
        assets: {
          put: [
            { key: "a.txt", source: "film production 3000" },
            { key: "a.bin", source: key },
          ],
        },
        functions: { replace: { echo } },
        routes: { replace: [route("/echo", "echo")] },
      });
      const command = (words, input) =>
        server.command([...words, "--org", "acme", "--project", app.id, "--json"], { input });
      for (const [name, value] of Object.entries({ MODE: "production", PORT: "3000", KEY: key }))
        await command(["secrets", "set", name], value);

      like(await app.run("p.sql('SELECT * FROM t')"), {
        redacted: true,
        value: { rows: [{ v: "film production [runcell:redacted]", n: 130005 }] },
      });
      like(await app.run("[await p.assets.get('a.txt'), await p.assets.get('a.bin')]"), {
        redacted: undefined,
        value: ["film production 3000", { base64: btoa(key) }],
      });
      const whole = [{ v: `film production ${key}` }];
      like(
        [(await app.get("/echo")).json, (await command(["sql", "SELECT v FROM t"])).json.rows],
        [whole, whole],
      );
    });

    test("a removed function's logs go with it", async () => {
      const talks = handler("console.log('said'); return new Response()");
      const app = await project({ functions: { replace: { kept: talks, gone: talks } } });
      await app.value("await p.functions.invoke('kept'); await p.functions.invoke('gone')");
      await app.deploy({ functions: { patch: { delete: ["gone"] } } });
      like(await agent.value(`r.functions.logs("${app.id}")`), { logs: [{ function: "kept" }] });
    });
  });
}
