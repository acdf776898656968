// The record of each run, and refs across a restart.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { cli, connect, eventually, folder, inTurn, like } from "./support/runcell.mjs";
import { body, httpServer, openapi, operation, parameter, sqlite } from "./support/servers.mjs";
import { postgres, serve } from "./support/team.mjs";

const api = await httpServer(({ path }) =>
  path.endsWith("/stuck") ? new Promise(() => {}) : { ok: true },
);
const id = [parameter("id", "path", {}, { required: true })];
const paths = {
  "/customers/{id}": { get: operation("get", id), patch: operation("update", id, body({})) },
};
const spec = `${folder({ "crm.json": openapi(api.origin, paths) })}/crm.json`;
const config = `[api.crm]\nspec = "${spec}"\nwrites = true\nheaders = { Authorization = "Bearer crm-MARKER-token" }\norgs = ["acme", "other"]\n`;
const update = (who) =>
  `await r.crm.update({ id: ${JSON.stringify(who)}, body: { tier: "gold" } });`;
const recordOf = (agent, { run_id }) => agent.value(`r.runs.get("${run_id}")`);
const idsOf = (agent, filter) =>
  agent.value(`(await r.runs.list(${JSON.stringify(filter)})).runs.map((run) => run.run_id)`);

const historyFiles = ({ home }) =>
  readdirSync(home)
    .filter((name) => name.startsWith("history.db"))
    .map((name) => readFileSync(join(home, name), "latin1"))
    .join();

test("a record has who, when, the code, the outcome and the arguments of each write", async () => {
  const agent = await connect([], { config });
  const code = `await r.crm.get({ id: 1 }); ${update(73)} console.warn("one"); await r.workspace.write("a", "b"); [{ id: 73 }]`;
  const result = await agent.run(code);
  const record = await recordOf(agent, result);
  like(record, {
    run_id: /^run_[0-9a-f]{16}$/,
    principal_id: "local",
    started_at: /Z$/,
    status: "ok",
    code,
    value: [{ id: 73 }],
    logs: [{ level: "warn", line: "one" }],
    writes: 2,
    sources: ["crm", "workspace"],
    files: ["a"],
    calls: [
      { path: "crm.get", ok: true, arguments: undefined },
      { path: "crm.update", write: true, arguments: { id: 73, body: { tier: "gold" } } },
      { path: "workspace.write" },
    ],
  });
  const audit = readFileSync(join(agent.home, "audit.jsonl"), "utf8").trim().split("\n");
  const written = audit.map(JSON.parse).filter((line) => line.operation === "crm.update");
  like(written, [{ run_id: result.run_id }, { run_id: result.run_id }]);
  like(await agent.error("r.runs.get('run_0')"), { code: "RUN_NOT_FOUND" });

  const { home } = agent;
  const shown = await cli(["runs", "show", result.run_id], { home });
  assert.match(shown.stdout, /ok {2}crm\.update \{"id":73,"body":\{"tier":"gold"\}\}/);
  const listed = await cli(["runs", "list", "--writes", "--source", "crm", "--since", "1h"], {
    home,
  });
  like(listed.stdout.trim().split("\n"), [/^run_id/, new RegExp(`^${result.run_id} .* ok +2 `)]);
});

test("a run that times out after writes points to which they were", async () => {
  const agent = await connect([], { config });
  const code = `for (let id = 0; id < 84; id++) await r.crm.update({ id, body: {} }); ${update("stuck")}`;
  const { error, run_id } = await agent.run(code, 2);
  like(error, { code: "RUN_TIMEOUT" });
  const pointer = /`(.*r\.runs\.get.*)`/.exec(error.next_actions.at(-1).why)[1];
  assert.ok(pointer.includes(run_id));
  const calls = await agent.value(`${pointer}.map((call) => [call.arguments.id, call.code])`);
  assert.deepEqual(calls.slice(82), [
    [82, null],
    [83, null],
    ["stuck", "OUTCOME_UNKNOWN"],
  ]);
});

test("large arguments keep their ids, and refused ones are no write", async () => {
  const agent = await connect([], { config });
  const large = await agent.run(
    "r.crm.update({ body: { a: 'x'.repeat(1e5), to: 'last' }, id: 1 })",
  );
  like(await recordOf(agent, large), { calls: [{ arguments: { body: { to: "last" } } }] });
  const refused = await agent.run("r.snippets.save({ name: 'a b', description: 'c', code: '1' })");
  like(await recordOf(agent, refused), { writes: 0, error_code: "INVALID_ARGUMENT" });
  const { json } = await cli(["runs", "list", "--status", "error", "--json"], { home: agent.home });
  like(json, { runs: [{ run_id: refused.run_id }] });
});

test("runs are found by time, source, writes, outcome and text", async () => {
  const agent = await connect([], { config });
  const codes = ["r.crm.get({ id: 1 })", update('50% "Zoë"'), "throw 1"];
  const [read, wrote, threw] = await inTurn(codes, async (code) => (await agent.run(code)).run_id);
  const { run_id: first, value: earlier } = await agent.run("(await r.runs.list()).runs");
  assert.deepEqual(
    earlier.map((run) => run.run_id),
    [threw, wrote, read],
  );
  const cases = [
    [{ source: "crm" }, [wrote, read]],
    [{ source: "cr" }, []],
    [{ writes: true }, [wrote]],
    [{ source: "crm", writes: false }, [read]],
    [{ status: "error" }, [threw]],
    [{ source: "crm", search: '0% "ZOË' }, [wrote]],
    [{ source: "crm", search: "5_%" }, []],
    [{ until: "2020-01-01" }, []],
    [{ since: "2020-01-01", source: "crm", limit: 1, offset: 1 }, [read]],
  ];
  for (const [filter, ids] of cases)
    assert.deepEqual(await idsOf(agent, filter), ids, JSON.stringify(filter));
  assert.ok((await idsOf(agent, { source: "runs" })).includes(first));
  like(await agent.error("r.runs.list({ since: 'soon' })"), { field: "since" });
});

test("no credential is recorded, nor the code and arguments of a run with a secret", async () => {
  const agent = await connect([], { config });
  const spelt = await agent.run(update("crm-MARKER-token"));
  like(await recordOf(agent, spelt), {
    code: /runcell:redacted/,
    calls: [{ arguments: { id: "[runcell:redacted]" } }],
  });
  await agent.value("r.projects.provision({ name: 'a' })");
  const set = `await r.project().secrets.set("K", { value: "own-MARKER-value" });`;
  const slow = "await new Promise((done) => setTimeout(done, 600));";
  const passed = await agent.run(`${update("own-MARKER-value")} ${slow} ${set} 1`);
  like(await recordOf(agent, passed), {
    status: "ok",
    code: null,
    title: "",
    value: null,
    calls: [{ write: true, arguments: undefined }, { arguments: undefined }],
  });
  like(await recordOf(agent, await agent.run(`throw 1; ${set}`)), { status: "error", code: null });
  const guesses = [
    `r.secret.put("K", "hush-hush")`,
    `r.project().apply({ secrets: { K: "hush-hush" } }).catch(() => {})`,
    `console.log("hush-hush"); ${update("hush-hush")} throw 1; ${set}`,
    `r.snippets.save({ name: "a", description: "b", code: 'r.secrets.set(null, "K", "hush")' })`,
  ];
  for (const code of guesses) like(await recordOf(agent, await agent.run(code)), { code: null });
  assert.doesNotMatch(historyFiles(agent), /MARKER|hush/);
});

test("a run is listed while it runs, and as cancelled or lost if it never ends", async () => {
  const [agent, doomed] = await inTurn([folder(), folder()], (home) =>
    connect([], { home, config }),
  );
  const latest = async ({ home }) => (await cli(["runs", "list", "--json"], { home })).json.runs[0];
  const stop = new AbortController();
  const endless = {
    code: `${update(1)} for (;;) await new Promise((done) => setTimeout(done, 50))`,
  };
  for (const one of [agent, doomed])
    one.call("run", endless, { signal: stop.signal }).catch(() => {});
  for (const one of [agent, doomed])
    await eventually(async () => (await latest(one))?.status === "running");
  process.kill(doomed.pid, "SIGKILL");
  stop.abort();
  await eventually(async () => (await latest(agent)).status === "cancelled");
  await sqlite(join(doomed.home, "history.db"), "UPDATE runs SET seen_at = seen_at - 11000");
  like(await latest(doomed), { status: "lost", writes: 1 });
});

test("the history keeps to its days and its size, and reads do not push out writes", async () => {
  const agent = await connect([], { config: `${config}[history]\nsize_mb = 1\ndays = 2` });
  const [old, wrote] = [await agent.run(update(0)), await agent.run(update(1))];
  for (let count = 0; count < 12; count++) await agent.run("'x'.repeat(100_000)");
  assert.equal((await idsOf(agent, { search: "xxx" })).length, 5);
  const age = `UPDATE runs SET position = position - 3 * 86400e6 WHERE id = '${old.run_id}'`;
  await sqlite(join(agent.home, "history.db"), age);
  assert.deepEqual(await idsOf(agent, { writes: true }), [wrote.run_id]);
  const large = await recordOf(
    agent,
    await agent.run("Array.from({ length: 1e5 }, (_, at) => at)"),
  );
  like(large, { value_truncated: true, value: { 3: 3 } });

  const none = await connect([], { config: "[history]\ndays = 0" });
  await none.run("'hush'");
  assert.deepEqual(await idsOf(none, {}), []);
  await none.client.close();
  assert.doesNotMatch(historyFiles(none), /hush/);
});

test("a ref outlasts a restart, and a command's run is recorded", async () => {
  const first = await connect();
  const { value_ref: ref } = await first.run("Array.from({ length: 9000 }, (_, at) => at)");
  await first.client.close();
  const { run_id } = (await cli(["run", "-e", "6 * 7", "--json"], { home: first.home })).json;
  const second = await connect([], { home: first.home });
  like(await second.call("expand_result", { ref, offset: 8998 }), { items: [8998, 8999] });
  like(await recordOf(second, { run_id }), { value: 42 });
});

test("a source named runs keeps its name, and the history is still in reach", async () => {
  const agent = await connect([], { config: config.replace("api.crm", "api.runs") });
  const result = await agent.run("r.runs.get({ id: 1 })");
  like(result, { value: { ok: true } });
  like(await agent.value(`r.runcell.runs.get("${result.run_id}")`), { status: "ok" });
  await eventually(
    async () => (await cli(["runs", "show", result.run_id], { home: agent.home })).status === 0,
  );
});

for (const store of ["SQLite", "PostgreSQL"]) {
  test(`a principal sees their own runs and an admin the org's, in ${store}`, async () => {
    const env = store === "SQLite" ? {} : (await postgres()).env;
    const server = await serve({ env, config: `${config}[history]\nsize_mb = 1` });
    const tokens = await inTurn(
      [
        ["admin", "acme"],
        ["read-only", "acme", "--name", "Reader"],
        ["admin", "other"],
      ],
      (who) => server.token(...who),
    );
    const [admin, reader, foreign] = await Promise.all(
      tokens.map(({ token }) => server.connect(token)),
    );
    const [wrote, read] = [
      await admin.run(update("a\0b")),
      await reader.run("r.crm.get({ id: 1 })"),
    ];
    const seen = await Promise.all(
      [admin, reader, foreign].map((who) => idsOf(who, { source: "crm" })),
    );
    assert.deepEqual(seen, [[read.run_id, wrote.run_id], [read.run_id], []]);
    like(await recordOf(admin, read), { principal_id: tokens[1].id, principal_name: "Reader" });
    for (const who of [reader, foreign])
      like(await who.error(`r.runs.get("${wrote.run_id}")`), { code: "RUN_NOT_FOUND" });
    const flags = ["--server", server.origin, "--json", "--search", "GOLD", "--writes"];
    const remote = await cli(["runs", "list", ...flags], {
      env: { RUNCELL_TOKEN: tokens[0].token },
    });
    like(remote.json.runs, [{ run_id: wrote.run_id }]);
    for (let count = 0; count < 8; count++) await reader.run("'x'.repeat(100_000)");
    assert.equal((await idsOf(reader, { search: "xxx", status: "ok" })).length, 5);
  });
}
