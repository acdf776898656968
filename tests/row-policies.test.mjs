// `database.expose`: who reaches which rows, on a server where runcell is no superuser.
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { appServer, database, exposed, open, owned, PASSWORD } from "./support/apps.mjs";
import { folder, inTurn, like } from "./support/runcell.mjs";
import { postgres, request } from "./support/team.mjs";

const { env, psql } = await postgres();
const { server, agent, app } = await appServer({ env });

const MINE = "CREATE POLICY mine ON custom TO authenticated USING (owner = auth.uid()::text)";
const EXPOSE = {
  tables: [
    open("boards"),
    owned("own"),
    owned("forced"),
    exposed("shared", "public_read_authenticated_write"),
    exposed("appended", "public_read_append_only"),
    open("anyones"),
    exposed("custom", "custom", { custom_sql: MINE }),
  ],
  views: [{ name: "own_view", base: "own", select: ["id", "body", "board_id"] }],
  rpcs: [{ name: "all_own", signature: "()", grant_to: ["authenticated"] }],
};
/** Which rows each verb reaches, for someone who has not signed in and for a user. */
const RIGHTS = {
  own: { anon: {}, user: { read: "own", insert: "own", change: "own" } },
  forced: { anon: {}, user: { read: "own", insert: "own", change: "own" } },
  custom: { anon: {}, user: { read: "own", insert: "own", change: "own" } },
  shared: { anon: { read: "all" }, user: { read: "all", insert: "all", change: "all" } },
  appended: { anon: { read: "all", insert: "all" }, user: { read: "all", insert: "all" } },
  anyones: {
    anon: { read: "all", insert: "all", change: "all" },
    user: { read: "all", insert: "all", change: "all" },
  },
  dark: { anon: {}, user: {} },
};
const TABLES = Object.keys(RIGHTS);
const SCHEMA = `CREATE TABLE boards (id int PRIMARY KEY); INSERT INTO boards VALUES (1);
  ${TABLES.map((name) => `CREATE TABLE ${name} (id int PRIMARY KEY, owner ${name === "custom" ? "text" : "uuid"}, body text, board_id int DEFAULT 1 REFERENCES boards);`).join("")}
  ALTER TABLE forced FORCE ROW LEVEL SECURITY;
  GRANT ALL ON dark TO anon, authenticated, service_role;
  CREATE FUNCTION all_own() RETURNS SETOF own LANGUAGE sql AS 'TABLE own';`;

async function project(name) {
  const self = await app(database(SCHEMA, EXPOSE));
  const users = [await self.signUp("ada"), await self.signUp("bo")];
  const rows = users.map(({ id }, at) => ({ id: at + 1, owner: id, body: `${name}${at + 1}` }));
  const admin = self.client(self.service);
  async function fill(table) {
    await admin.from(table).delete().throwOnError();
    await admin.from(table).insert(rows).throwOnError();
  }
  await inTurn(TABLES, fill);
  return { ...self, users, rows, admin, fill };
}
const [first, second] = [await project("first"), await project("second")];
const bodies = (rows) => (rows ?? []).map((row) => row.body).sort();

test("no policy, role and verb reaches a row that is not its own to reach", async () => {
  for (const self of [first, second]) {
    const callers = [{}, ...self.users];
    for (const [table, caller] of TABLES.flatMap((name) => callers.map((one) => [name, one]))) {
      const rights = RIGHTS[table][caller.id ? "user" : "anon"];
      const may = (verb, row) =>
        rights[verb] === "all" || (rights[verb] === "own" && row.owner === caller.id);
      const where = `${table} as ${caller.user?.email}`;
      const db = self.client(caller.token);
      const readable = bodies(self.rows.filter((row) => may("read", row)));

      const read = await db.from(table).select("*", { count: "planned" });
      assert.deepEqual([bodies(read.data), read.count ?? 0], [readable, readable.length], where);
      const embedded = await db
        .from("boards")
        .select(`${table}(body), n:${table}(count)`)
        .maybeSingle();
      assert.deepEqual(bodies(embedded.data?.[table]), readable, where);
      assert.equal(embedded.data?.n[0].count ?? 0, readable.length, where);

      for (const row of self.rows) {
        const other = self.rows.find((one) => one !== row);
        const probe = await db
          .from("boards")
          .select(`id, ${table}!inner()`)
          .eq(`${table}.body`, row.body);
        assert.equal(probe.data?.length === 1, may("read", row), where);
        const from = () => db.from(table);
        const writes = [
          [() => from().insert({ ...row, id: 9 }), may("insert", row)],
          [() => from().update({ body: "changed" }).eq("id", row.id), may("change", row)],
          [
            () => from().update({ owner: other.owner }).eq("id", row.id),
            may("change", row) && may("change", other),
          ],
          [
            () => from().upsert({ id: row.id, owner: caller.id, body: "taken" }),
            may("change", row),
          ],
          [() => from().delete().eq("id", row.id), may("change", row)],
        ];
        for (const [write, isAllowed] of writes) {
          await write();
          const { data } = await self.admin.from(table).select("id,owner,body").order("id");
          const hasChanged = JSON.stringify(data) !== JSON.stringify(self.rows);
          assert.equal(hasChanged, isAllowed, `${where}, row ${row.id}: ${write}`);
          if (hasChanged) await self.fill(table);
        }
      }
    }
  }
});

test("a view and a function show what their table's policy does", async () => {
  for (const [caller, expected] of [
    [undefined, []],
    [first.users[1].token, ["first2"]],
    [first.service, ["first1", "first2"]],
  ]) {
    const db = first.client(caller);
    assert.deepEqual(bodies((await db.from("own_view").select()).data), expected);
    assert.deepEqual(
      bodies((await db.from("boards").select("own_view(body)")).data[0].own_view),
      expected,
    );
    assert.deepEqual(bodies((await db.rpc("all_own")).data), expected);
  }
  like(await first.client().rpc("all_own"), { status: 401, error: { code: "42501" } });
  like(await first.client(first.users[0].token).from("own_view").delete(), { status: 403 });
  like(await first.client().from("dark").select(), {
    status: 403,
    error: { code: "TABLE_NOT_EXPOSED" },
  });
});

test("one project's keys, tokens and SQL gain nothing in another", async () => {
  for (const as of [first.users[0].token, first.service]) {
    like(await second.ask("/rest/v1/own", { as }), { status: 401 });
    like(await first.ask("/rest/v1/own", { as, at: second.site }), { status: 401 });
  }
  like(await first.ask("/admin/v1/rest/dark", { as: first.users[0].token }), { status: 401 });
  const attacks = [
    `GRANT ${second.id} TO anon`,
    `GRANT anon TO ${first.id}`,
    `SET ROLE ${second.id}_visitor`,
    `GRANT CONNECT ON DATABASE ${second.id} TO anon`,
    "ALTER ROLE anon LOGIN",
    "ALTER ROLE authenticated BYPASSRLS",
    "DROP ROLE service_role",
  ];
  for (const sql of attacks)
    like(
      await first.attempt(database(sql, undefined, "2")),
      { error: { code: "MIGRATION_FAILED" } },
      sql,
    );

  const runs =
    "CREATE FUNCTION runs(sql text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE sql; END'";
  const third = await app(
    database(runs, { rpcs: [{ name: "runs", signature: "(text)", grant_to: ["anon"] }] }),
  );
  for (const sql of [...attacks, `SET ROLE ${third.id}`])
    like(await third.client().rpc("runs", { sql }), { status: 401 }, sql);
  // A role may do these to itself.
  for (const sql of ["ALTER ROLE anon SET statement_timeout = 1", "DROP OWNED BY anon"])
    await third.client().rpc("runs", { sql });
  assert.deepEqual(bodies((await second.client().from("shared").select()).data), [
    "second1",
    "second2",
  ]);
  await agent.value(`r.projects.delete("${third.id}", { confirm: true })`);
  assert.doesNotMatch((await psql("SELECT rolname FROM pg_roles")).stdout, new RegExp(third.id));
});

const TABLE =
  "CREATE TABLE t (id serial PRIMARY KEY, owner uuid, body text); INSERT INTO t (body) VALUES ('x');";
const statusOf = async (self, path = "t") => (await self.ask(`/rest/v1/${path}`)).status;
const exposing = (...tables) => ({ database: { expose: { tables } } });

test("opening a table to anonymous writes needs confirming, once", async () => {
  const self = await app(database(TABLE, {}));
  const custom = (custom_sql) => exposed("t", "custom", { custom_sql });
  const entries = [
    open("t"),
    exposed("t", "public_read_append_only"),
    custom("CREATE POLICY p ON t FOR INSERT WITH CHECK (true)"),
  ];
  for (const entry of entries) {
    like(await self.attempt(exposing(entry)), {
      error: { warnings: [{ code: "ANONYMOUS_WRITES", affected: ["t"] }] },
    });
  }
  // With no warning, there is no right to write, whatever the policy lets through.
  like(await self.attempt(exposing(custom("CREATE POLICY p ON t USING (auth.uid() IS NULL)"))), {
    error: undefined,
  });
  like(await self.client().from("t").insert({}), { status: 401 });
  like(await self.deploy(exposing(entries[2])), {
    anon_key: self.anon,
    diff: { expose: { changed: ["t"] } },
  });
  like(await self.client().from("t").insert({}), { status: 201 });
  const wider = custom(
    `${entries[2].custom_sql}; CREATE POLICY q ON t FOR DELETE TO "anon" USING (true)`,
  );
  like(await self.attempt(exposing(wider)), {
    error: { warnings: [{ code: "ANONYMOUS_WRITES" }] },
  });
  like(await self.attempt({ ...exposing(entries[2]), site: { replace: { a: "a" } } }), {
    error: undefined,
  });
});

test("an entry that cannot be honoured fails the deploy, with its migrations", async () => {
  const self = await app(database(TABLE, { tables: [open("t")] }));
  const cases = [
    [{ tables: [open("t"), open("nope")] }, /tables\[1\].*no table "nope"/],
    [{ tables: [owned("t", { owner_column: "id" })] }, /cannot hold/],
    [{ tables: [owned("t", { owner_column: undefined })] }, /owner_column/],
    [{ tables: [exposed("t", "public_read_write_UNRESTRICTED")] }, /i_understand/],
    [{ tables: [exposed("t", "public_read")] }, /public_read_authenticated_write/],
    [{ tables: [exposed("t", "custom", { custom_sql: "DROP TABLE t" })] }, /in a migration/],
    [{ views: [{ name: "v", base: "t", select: ["id"] }] }, /must be exposed/],
    [{ rpcs: [{ name: "f", signature: "()", grant_to: ["anon"] }] }, /rpcs\[0\].*does not exist/],
  ];
  for (const [expose, message] of cases) {
    const spec = {
      ...database("ALTER TABLE t ADD later int", expose, "2"),
      allow_warnings: true,
    };
    like(await self.attempt(spec), { error: { code: "INVALID_SPEC", message } });
  }
  assert.deepEqual([await statusOf(self), await statusOf(self, "t?select=later")], [200, 400]);
});

test("the database follows a removal, a migration, a rollback and a restore", async () => {
  const views = [{ name: "v", base: "t", select: ["body"] }];
  const self = await app();
  const { release_id } = await self.deploy(database(TABLE, { tables: [open("t")], views }));
  const { backup_id } = await self.deploy(
    database("ALTER TABLE t ALTER body TYPE varchar(9)", undefined, "2"),
  );
  like(await self.client().from("v").select(), { data: [{ body: "x" }] });
  const isGranted = () =>
    self.value(
      `(await p.sql("SELECT has_table_privilege('anon', 't', 'SELECT') AS is")).rows[0].is`,
    );
  const state = async () => [await statusOf(self), await statusOf(self, "v"), await isGranted()];
  await self.deploy(exposing());
  assert.deepEqual(await state(), [403, 404, false]);
  await self.value(`p.restore("${backup_id}", { confirm: true })`);
  assert.deepEqual(await state(), [403, 404, false]);
  await self.value(`p.apply.rollback("${release_id}", { confirm: true })`);
  assert.deepEqual(await state(), [200, 200, true]);
});

test("an export keeps the users, their rows, and what a migration has granted", async () => {
  const sql = `${TABLE} GRANT UPDATE (body) ON t TO authenticated`;
  const self = await app(database(sql, { tables: [owned("t", { force_owner_on_insert: true })] }));
  const ada = await self.signUp("ada");
  like(await self.client(ada.token).from("t").insert({ body: "hers" }).select(), {
    data: [{ owner: ada.id }],
  });
  const file = join(folder(), "app.tar");
  like(await server.command(["export", self.id, file]), { status: 0 });
  const [{ project_id: id }] = (await server.command(["restore", file, "--org", "acme", "--json"]))
    .json.projects;
  const { anon_key } = await agent.value(`r.projects.get("${id}")`);
  const ask = (path, method, body, headers) =>
    request(server.origin, { path, method, body, headers: { apikey: anon_key, ...headers } });
  const { access_token } = (
    await ask("/auth/v1/token", "POST", { email: ada.user.email, password: PASSWORD })
  ).json;
  const hers = { authorization: `Bearer ${access_token}`, prefer: "return=representation" };
  assert.deepEqual(bodies((await ask("/rest/v1/t", "PATCH", { body: "new" }, hers)).json), ["new"]);
  like(await ask("/rest/v1/t", "PATCH", { id: 7 }, hers), { status: 403 });
});

test("what migrations grant and revoke outlasts each change to the list", async () => {
  const sql = `${TABLE} REVOKE DELETE ON "t" FROM "anon";
    CREATE FUNCTION yes() RETURNS boolean LANGUAGE sql AS 'SELECT true'`;
  const tables = [
    exposed("t", "custom", { custom_sql: "CREATE POLICY p ON t TO anon USING (yes())" }),
  ];
  const rpcs = [{ name: "yes", signature: "()", grant_to: ["authenticated"] }];
  const self = await app(database(sql, { tables, rpcs }));
  await self.deploy(database("GRANT SELECT (id) ON t TO anon", { tables }, "2"));
  const t = () => self.client().from("t");
  const tries = () => [
    t().select("id"),
    t().select("body"),
    t().update({ body: "y" }).eq("id", 1).select("id"),
    t().delete(),
  ];
  const state = async () => (await Promise.all(tries())).map(({ status }) => status);
  assert.deepEqual(await state(), [200, 401, 200, 401]);
  await self.deploy(exposing());
  await self.deploy(exposing(...tables));
  assert.deepEqual(await state(), [200, 401, 200, 401]);
});

test("a user's call leaves no plan behind for someone who has not signed in", async () => {
  const sql = "CREATE FUNCTION k() RETURNS int LANGUAGE sql IMMUTABLE RETURN 7";
  const self = await app(
    database(sql, { rpcs: [{ name: "k", signature: "()", grant_to: ["authenticated"] }] }),
  );
  const { token } = await self.signUp("ada");
  const replies = await inTurn([token, undefined], (as) => self.ask("/rest/v1/rpc/k", { as }));
  like(replies, [{ text: "7" }, { status: 401 }]);
});

test("a migration sees forced rows, gets past our views, and leaves other tables readable", async () => {
  const views = [{ name: "v", base: "t", select: ["body"] }];
  const sql = `${TABLE} ALTER TABLE t FORCE ROW LEVEL SECURITY; CREATE TABLE other (id int)`;
  const self = await app(database(sql, { tables: [owned("t"), open("other")], views }));
  const locks =
    "SELECT count(*) FROM pg_locks WHERE relation = 'other'::regclass AND mode = 'AccessExclusiveLock'";
  const migrations = [
    {
      id: "2",
      sql: `ALTER TABLE t ALTER body TYPE varchar(9); UPDATE t SET body = 'locks ' || (${locks})`,
    },
    { id: "3", sql: "CREATE INDEX CONCURRENTLY ON t (body)", transaction: "none" },
  ];
  await self.deploy({ database: { migrations } });
  like(await self.value(`p.sql("SELECT body FROM v")`), { rows: [{ body: "locks 0" }] });
});
