// Projects on the PostgreSQL that runcell runs for a home.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { homeForPostgres, withPostgres as env } from "./support/apps.mjs";
import {
  cli,
  connect,
  eventually,
  folder,
  isAlive,
  like,
  processInfo,
} from "./support/runcell.mjs";

const provision = (name) => `r.projects.provision({ name: "${name}", database: "postgresql" })`;
const serverOf = (home) =>
  parseInt(readFileSync(join(home, "postgres/data/postmaster.pid"), "utf8"));
const migrations = [
  { id: "1", sql: "CREATE TABLE t (id serial, tags text[]); INSERT INTO t (tags) VALUES ('{É}')" },
];
const read = (project) =>
  `(await r.project("${project}").sql("SELECT id, lower(tags[1]) AS tag FROM t")).rows`;
const ROWS = [{ id: 1, tag: "é" }];

const newHome = () => homeForPostgres("a home with a long name ".repeat(4));

async function withProject(home) {
  const agent = await connect([], { home, env });
  const { project_id } = await agent.value(provision("a"));
  like(await agent.call("deploy", { project_id, database: { migrations } }), { error: undefined });
  return { ...agent, project_id };
}

test("it starts on demand, outlives a kill, and stops with the last runcell", async () => {
  const home = newHome();
  const first = await withProject(home);
  const second = await connect([], { home, env });
  assert.deepEqual(await second.value(read(first.project_id)), ROWS);
  const kinds = `const other = await r.projects.provision({});
    Promise.all(["${first.project_id}", other.id].map(async (id) => (await r.projects.getSchema(id)).dialect))`;
  assert.deepEqual(await second.value(kinds), ["postgresql", "sqlite"]);

  const keeperOf = () => processInfo(serverOf(home)).parent;
  for (const victim of [() => serverOf(home), keeperOf, () => first.pid]) {
    const pid = victim();
    process.kill(pid, "SIGKILL");
    await eventually(() => !isAlive(pid));
    await eventually(async () => (await second.run(read(first.project_id))).value?.length === 1);
  }
  const server = serverOf(home);
  process.kill(second.pid, "SIGKILL");
  await eventually(() => !isAlive(server));
  like((await cli(["run", "--json", "-e", read(first.project_id)], { home, env })).json, {
    value: ROWS,
  });
});

test("a project's SQL stays in its own database, which goes when it does", async () => {
  const home = newHome();
  const { value, error, project_id: a } = await withProject(home);
  const { project_id: b } = await value(provision("b"));
  const sql = (text) => `r.project("${b}").sql(${JSON.stringify(text)}, [], { allow_write: true })`;
  for (const text of [
    "SELECT * FROM t",
    `SET ROLE ${a}`,
    "SELECT pg_read_file('PG_VERSION')",
    "COPY (SELECT 1) TO PROGRAM 'true'",
  ])
    like(await error(sql(text)), { code: "SQL_ERROR" });
  await value(`r.projects.delete("${a}", { confirm: true })`);
  const { rows } = await value(
    sql("SELECT datname FROM pg_database WHERE datname ~ '^(prj|bak)_'"),
  );
  assert.deepEqual(rows, [{ datname: b }]);
});

test("a backup and an export bring it into another home", async () => {
  const home = newHome();
  const { project_id, call, client } = await withProject(home);
  const more = [...migrations, { id: "2", sql: "CREATE TABLE u (x int)" }];
  like(await call("deploy", { project_id, database: { migrations: more } }), {
    backup_id: /^bak_/,
  });
  await client.close();
  for (const command of [["backup"], ["export", project_id]]) {
    const [file, other] = [join(folder(), "out.tar"), newHome()];
    like(await cli([...command, file], { home, env }), { status: 0 });
    like(await cli(["restore", file], { home: other, env }), { status: 0 });
    like((await cli(["run", "--json", "-e", read(project_id)], { home: other, env })).json, {
      value: ROWS,
    });
  }
});

test("data of another version is left alone, and SQLite says how to get PostgreSQL", async () => {
  const home = newHome();
  const { project_id, client, value, error } = await withProject(home);
  const { id } = await value("r.projects.provision({})");
  const refusal = await error(`r.project("${id}").sql("SELECT '1'::int")`);
  assert.match(JSON.stringify(refusal.next_actions), /database: \\"postgresql\\"/);
  await client.close();
  const server = serverOf(home);
  await eventually(() => !isAlive(server));
  writeFileSync(join(home, "postgres/data/PG_VERSION"), "9\n");
  like(await cli(["run", "-e", read(project_id)], { home, env }), {
    stderr: /PostgreSQL 9, which is not installed.*install postgresql.9/s,
  });
});
