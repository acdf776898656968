// A real GraphQL server and real databases as sources.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { GraphQLError } from "graphql";
import { createSchema, createYoga } from "graphql-yoga";
import { atEnd, cli, connect, execute, folder, like, root } from "./support/runcell.mjs";
import { tool } from "./support/servers.mjs";
import { postgres } from "./support/team.mjs";

const users = Array.from({ length: 25 }, (_, id) => ({ id, name: `u${id}`, team: { title: "t" } }));
const written = [];
const typeDefs = `
  enum Order { OLD NEW }
  input Filter { order: Order, and: [Filter!], text: String! = "" }
  type Team { title: String }
  type User { id: Int!, name: String!, team: Team, avatar(size: Int!): String, broken: String @deprecated }
  type PageInfo { hasNextPage: Boolean!, endCursor: String }
  type UserEdge { cursor: String!, node: User! }
  type UserConnection { edges: [UserEdge!]!, pageInfo: PageInfo! }
  type RenamePayload { user: User }
  union Thing = User | Team
  type Query {
    "Find one member of staff."
    user_by_id(id: Int!): User
    users(first: Int = 10, after: String, offset: Int = 0, last: Int): UserConnection!
    echo(filter: Filter): String
    things: [Thing]
    apiKey: String
  }
  type Mutation { rename(id: Int!, name: String!): RenamePayload, deleteUser(id: Int!): Boolean, payOut: Boolean }`;
const resolvers = {
  Thing: { __resolveType: (thing) => (thing.name ? "User" : "Team") },
  User: { broken: () => new GraphQLError("It is broken.") },
  Query: {
    user_by_id: (_, { id }) => users[id],
    users(_, { first, offset, after = -1 }) {
      after = +after + offset;
      const edges = users
        .slice(+after + 1, +after + 1 + first)
        .map((node) => ({ node, cursor: `${node.id}` }));
      return {
        edges,
        pageInfo: { hasNextPage: +after + first < 24, endCursor: edges.at(-1).cursor },
      };
    },
    echo: (_, { filter }) => JSON.stringify(filter),
    things: () => [users[0], users[0].team],
  },
  Mutation: {
    rename: (_, { id, name }) => (written.push(name), { user: { ...users[id], name } }),
    deleteUser: () => written.push("delete") > 0,
    payOut: () => written.push("pay") > 0,
  },
};
const server = createServer(createYoga({ schema: createSchema({ typeDefs, resolvers }) }));
await once(server.listen(0, "127.0.0.1"), "listening");
atEnd(() => (server.close(), server.closeAllConnections()));
const url = `http://127.0.0.1:${server.address().port}/graphql`;

const database = await postgres();
const owner = database.env.RUNCELL_DATABASE;
const setup = `CREATE TABLE invoices (user_id integer, total_cents bigint); INSERT INTO invoices VALUES (1, 500), (1, 250), (24, 9);
  CREATE VIEW large AS SELECT * FROM invoices WHERE total_cents > 100`;
await execute(tool("psql"), [owner, "-c", setup]);
const files = folder();
await execute(
  tool("python"),
  ["-c", "import sqlite3, sys; sqlite3.connect('shop.db').executescript(sys.argv[1])", setup],
  { cwd: files },
);
const sqlite = join(files, "shop.db");

const sources = (more = "") => `[graphql.g]\nurl = "${url}"\n${more}
  [sql.pg]\nurl = "${owner}"\n${more}\n[sql.lite]\nurl = "sqlite:${sqlite}"\n${more}
  [policy]\ndeny = ["g.mutation.payOut"]\nsecret = ["g.apiKey"]`;
const reader = await connect([], { config: sources() });
const writer = await connect([], { config: sources("writes = true") });

test("one snippet joins a paged connection with a database", async () => {
  const totals = await reader.value(`
    const { rows } = await r.pg.sql("SELECT user_id, sum(total_cents) AS total FROM invoices WHERE total_cents > $1 GROUP BY 1", [0]);
    const totals = {};
    for await (const { node } of r.paginate(r.g.users))
      totals[node.name] = rows.find((row) => row.user_id === node.id)?.total;
    totals`);
  assert.deepEqual(totals, { u1: 750, u24: 9 });
});

test("a field gives its scalars, or what is selected", async () => {
  const hostile = '") { id } } mutation { payOut } #';
  for (const [code, expected] of [
    ["r.g.user_by_id({ id: 2 })", { id: 2, name: "u2" }],
    ["r.g.user_by_id({ id: 99 })", null],
    ["r.g.things()", [{ __typename: "User" }, { __typename: "Team" }]],
    ...[
      '"team { title }"',
      '"{ team { title } }"',
      '["team.title"]',
      "{ team: { title: true } }",
    ].map((select) => [
      `r.g.user_by_id({ id: 2 }, { select: ${select} })`,
      { team: { title: "t" } },
    ]),
    [
      `JSON.parse(await r.g.echo({ filter: { and: [{ text: ${JSON.stringify(hostile)} }] } })).and`,
      [{ text: hostile }],
    ],
    [
      "(await Array.fromAsync(r.paginate(r.g.users, { first: 7 }, { select: 'edges { node { id } }' }))).length",
      25,
    ],
    [
      "r.g.graphql({ query: 'query($id: Int!) { a: user_by_id(id: $id) { name } }', variables: { id: 3 } })",
      { a: { name: "u3" } },
    ],
  ]) {
    assert.deepEqual(await reader.value(code), expected, code);
  }
  const all = (args) => `(await Array.fromAsync(r.paginate(r.g.users, ${args}))).length`;
  assert.equal(await reader.value(all("{ first: 5, offset: 3 }")), 22);
  like(await reader.error(all("{ last: 5 }")), { field: "last" });
  like(await reader.error("r.g.echo({ filter: { order: 'SIDEWAYS' } })"), {
    code: "INVALID_ARGUMENT",
  });
  like(await reader.error("r.g.user_by_id({ id: 1 }, { select: 'name broken' })"), {
    code: "GRAPHQL_ERROR",
    message: /It is broken/,
    data: { user_by_id: { name: "u1" } },
  });
});

test("a document or a selection gets past nothing that its fields would not", async () => {
  const whole = (query) => `r.g.graphql({ query: ${JSON.stringify(query)} })`;
  for (const [agent, code, refusal] of [
    [reader, "r.g.mutation.rename({ id: 1, name: 'x' })", "WRITE_NOT_ALLOWED"],
    [
      reader,
      whole(
        'query A { things { __typename } } mutation B { rename(id: 1, name: "x") { __typename } }',
      ),
      "WRITE_NOT_ALLOWED",
    ],
    [reader, whole("{ ...F } fragment F on Query { x: apiKey }"), "SECRET_REQUIRES_CLI"],
    [
      reader,
      "r.g.user_by_id({ id: 1 }, { select: 'id } apiKey things { __typename' })",
      "INVALID_ARGUMENT",
    ],
    [reader, whole("mutation {"), "INVALID_ARGUMENT"],
    [writer, whole("mutation { ... { x: payOut } }"), "POLICY_DENIED"],
    [writer, whole("mutation { deleteUser(id: 1) }"), "CONFIRM_REQUIRED"],
    [writer, "r.g.mutation.deleteUser({ id: 1 })", "CONFIRM_REQUIRED"],
  ]) {
    like(await agent.error(code), { code: refusal }, code);
  }
  assert.deepEqual(written, []);
  like(await writer.value("r.g.mutation.rename({ id: 1, name: 'x' })"), { user: { name: "x" } });
});

test("fields, tables and columns are found, and have types", async () => {
  const search = async (words) => (await reader.call("docs", { search: words })).matches;
  assert.equal((await search("member of staff"))[0], "g.user_by_id");
  like((await search("total cents")).slice(0, 4).sort(), [
    "lite.tables.invoices",
    "lite.tables.large",
    "pg.tables.invoices",
    "pg.tables.large",
  ]);
  const cwd = folder({
    "r.d.ts": (await cli(["types"], { home: writer.home })).stdout,
    "use.ts": `export async function use() {
      const name: string | undefined = (await r.g.user_by_id({ id: 1 }))?.name;
      for await (const edge of r.paginate(r.g.users)) edge.node.id.toFixed();
      (await r.g.user_by_id({ id: 1 }, { select: "team { title }" })).team;
      // @ts-expect-error
      await r.g.echo({ filter: { order: "SIDEWAYS" } });
      return [name, (await r.pg.sql("SELECT $1", [1])).row_count];
    }`,
  });
  like(
    await execute(
      join(root, "node_modules/.bin/tsc"),
      ["--strict", "--noEmit", "r.d.ts", "use.ts"],
      { cwd },
    ),
    { status: 0, stdout: "" },
  );
});

test("GitHub's schema reads the same as SDL and as an introspection", async () => {
  const topics = [];
  for (const ending of ["graphql", "json"]) {
    const schema = join(root, `node_modules/@octokit/graphql-schema/schema.${ending}`);
    const agent = await connect([], {
      config: `[graphql.gh]\nurl = "${url}"\nschema = "${schema}"\nwrites = true`,
    });
    like(
      (await agent.call("docs", { search: "merge a pull request" })).matches[0],
      "gh.mutation.mergePullRequest",
    );
    topics.push((await agent.call("docs", { topic: "gh.license" })).text.replace(/\s+/g, " "));
  }
  assert.equal(topics[0], topics[1]);
});

for (const name of ["pg", "lite"]) {
  test(`the database itself holds a read to reading, ${name}`, async () => {
    const before = readFileSync(sqlite);
    const wipe = "DELETE FROM invoices";
    like(await reader.error(`r.${name}.sql("${wipe}")`), { code: "SQL_READ_ONLY" });
    like(await reader.error(`r.${name}.sql("${wipe}", [], { allow_write: true })`), {
      code: "WRITE_NOT_ALLOWED",
    });
    for (const escape of [
      "COMMIT",
      "SET TRANSACTION READ WRITE",
      "PRAGMA query_only = OFF",
      "ATTACH 'other.db' AS o",
    ])
      like(
        await reader.error(`r.${name}.transaction([{ sql: "${escape}" }, { sql: "${wipe}" }])`),
        { code: /^SQL_/ },
      );
    like(await reader.value(`r.${name}.getSchema()`), {
      tables: [{ name: "invoices" }, { name: "large" }],
    });
    assert.ok(before.equals(readFileSync(sqlite)));

    like(
      await writer.error(
        `r.${name}.transaction([{ sql: "${wipe}" }, { sql: "SELECT missing" }], { allow_write: true })`,
      ),
      { statement: 1 },
    );
    like(
      await writer.value(
        `r.${name}.sql("UPDATE invoices SET user_id = user_id", [], { allow_write: true })`,
      ),
      { row_count: 3 },
    );
    const endless =
      "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT count(*) FROM n";
    like(await reader.run(`r.${name}.sql("${endless}")`, 1), { status: "error" });
  });
}

test("a role that a read-only transaction would not hold needs `writes`", async () => {
  await database.psql(
    "CREATE ROLE runner LOGIN PASSWORD 'other-MARKER' IN ROLE pg_execute_server_program",
  );
  const as = (role) => owner.replace(/\/\/.*@/, `//${role}@`);
  const config = `[sql.root]\nurl = "${as("postgres")}"\n[sql.runner]\nurl = "${as("runner:other-MARKER")}"
    [sql.meant]\nurl = "${as("postgres")}"\nwrites = true\n[sql.wrong]\nurl = "${as("runcell:wrong-MARKER")}"\n[sql.gone]\nurl = "sqlite:gone.db"`;
  const agent = await connect([], { config });
  for (const [name, message] of Object.entries({
    root: /superuser/,
    runner: /pg_execute_server_program/,
    wrong: /password/,
    gone: /cannot open/,
  }))
    like(await agent.error(`r.${name}.sql("SELECT 1")`), { message }, name);
  like(await agent.value("r.meant.sql('SELECT 1 AS one')"), { rows: [{ one: 1 }] });
});

test("`add` tells what each is", async () => {
  const home = folder();
  const schema = join(
    folder({ "s.graphql": `\uFEFF${typeDefs.replaceAll("\n", "\r\n")}` }),
    "s.graphql",
  );
  for (const [at, [kind, ...target]] of [
    ["graphql", url],
    ["graphql", schema, "--url", url],
    ["sql", sqlite],
    ["sql", owner],
    ["sql", "${DB}"],
  ].entries())
    like(
      (await cli(["add", `s${at}`, ...target, "--json"], { home, env: { DB: owner } })).json,
      { kind },
      target[0],
    );
});

test("a policy line for a table, which would protect nothing, is refused", async () => {
  const home = folder({
    "runcell.toml": `[sql.db]\nurl = "sqlite:${sqlite}"\n[policy]\ndeny = ["db.tables.invoices"]`,
  });
  like(await cli(["call", "db.getSchema"], { home }), { stderr: /matches no operation/ });
});
