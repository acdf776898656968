// Reading through /rest/v1, beside pgbench running the transaction that runcell runs for it.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { appServer, database, owned } from "../tests/support/apps.mjs";
import { execute, folder } from "../tests/support/runcell.mjs";
import { tool } from "../tests/support/servers.mjs";
import { postgres } from "../tests/support/team.mjs";
import { benchTool, fetchText, medians, row } from "./support.mjs";

const [SECONDS, ROUNDS] = [4, 5];
const logging = ["logging_collector=on", "log_destination=jsonlog", "log_filename=log"];
const { env, psql, cwd, port } = await postgres({ flags: logging.flatMap((flag) => ["-c", flag]) });
const { server, app } = await appServer({ env });
const schema = "CREATE TABLE notes (id int PRIMARY KEY, owner uuid, body text)";
const notes = await app(database(schema, { tables: [owned("notes")] }));
const { id, token } = await notes.signUp("ada");
const fill = "INSERT INTO notes SELECT n, $1, md5(n::text) FROM generate_series(1, 100000) n";
await notes.value(`p.sql("${fill}", ["${id}"], { allow_write: true })`);
await notes.value(`p.sql("ANALYZE notes", [], { allow_write: true })`);
const headers = { apikey: notes.anon, authorization: `Bearer ${token}` };
const PATH = "/rest/v1/notes?id=eq.500";

/** What the server's log shows of one request, as a script and its variables. */
async function transaction() {
  await psql(`ALTER ROLE ${notes.id}_visitor SET log_statement = 'all'`);
  assert.equal((await notes.ask(PATH, { as: token })).json.length, 1);
  await psql(`ALTER ROLE ${notes.id}_visitor RESET log_statement`);
  await psql("SELECT pg_sleep(2)");
  const lines = readFileSync(join(cwd, "data/log/log.json"), "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  const variables = [];
  const statements = lines
    .slice(lines.findIndex(({ message }) => message.includes("BEGIN READ ONLY")))
    .slice(0, 4);
  const script = statements.map(({ message, detail = "" }, at) => {
    for (const [, number, value] of detail.matchAll(/\$(\d+) = '([^']*)'/g))
      variables.push("-D", `p${at}_${number}=${value}`);
    return `${message.replace(/^.*?: /, "").replaceAll("$", `:p${at}_`)};\n`;
  });
  return ["-f", join(folder({ "script.sql": script.join("") }), "script.sql"), ...variables];
}

async function rateOf(program, args, pattern) {
  const { stdout, stderr } = await execute(program, args);
  assert.doesNotMatch(stdout, /Non-2xx|Socket errors/);
  return Number((stdout.match(pattern) ?? assert.fail(stdout + stderr))[1]);
}
const script = await transaction();
const median = (all) => all.toSorted((a, b) => a - b)[all.length >> 1];
row("One row under a policy, a second", "pgbench", "/rest/v1", "ratio");
for (const clients of [1, 8]) {
  const rates = [];
  for (let round = 0; round < ROUNDS; round++) {
    const direct = [
      "-n",
      "-Mprepared",
      `-c${clients}`,
      `-T${SECONDS}`,
      "-h127.0.0.1",
      `-p${port}`,
      "-Upostgres",
      ...script,
      notes.id,
    ];
    const sent = Object.entries(headers).flatMap(([name, value]) => ["-H", `${name}: ${value}`]);
    const byHttp = ["-t1", `-c${clients}`, `-d${SECONDS}`, ...sent, server.origin + PATH];
    rates.push([
      await rateOf(tool("pgbench"), direct, /tps = ([\d.]+)/),
      await rateOf(benchTool("bin/wrk"), byHttp, /Requests\/sec: +([\d.]+)/),
    ]);
  }
  const [direct, byHttp] = [0, 1].map((at) => median(rates.map((pair) => pair[at])));
  row(`  ${clients} at once`, direct, byHttp, median(rates.map(([one, other]) => other / one)));
}

row("Milliseconds for", "100 rows", "1,000", "10,000");
const read = (limit) => () =>
  fetchText(server.port, { path: `/rest/v1/notes?order=id&limit=${limit}`, headers });
row("  a read", ...(await medians(15, [100, 1000, 10_000].map(read))));
