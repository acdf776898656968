// Saved snippets, and their schedules.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { cli, connect, eventually, folder, inTurn, like } from "./support/runcell.mjs";
import { httpServer, openapi, operation, sqlite } from "./support/servers.mjs";
import { postgres, serve } from "./support/team.mjs";

const api = await httpServer(() => ({ ok: true }));
const document = openapi(api.origin, { "/": { get: operation("read"), post: operation("write") } });
const config = `[api.shop]\nspec = "${folder({ "s.json": document })}/s.json"\nwrites = true\norgs = ["acme"]\n`;
const saving = (snippet) =>
  `r.snippets.save(${JSON.stringify({ description: "A job", ...snippet })})`;

test("a snippet is saved, found, run with its input, replaced and deleted", async () => {
  const { value, error, call, home } = await connect();
  const properties = { days: { type: "integer" }, unit: { type: "string", default: "d" } };
  const first = {
    name: "overdue",
    description: "Count the late invoices",
    code: "const days: number = input.days; `${days}${input.unit}`",
    input_schema: { type: "object", properties, required: ["days"] },
  };
  like(await value(saving(first)), { name: "overdue", version: 1, schedule: null });
  like(await value(saving(first)), { version: 1 });
  const result = await call("run", { snippet: "overdue", input: { days: 3 } });
  like(result, { value: "3d" });
  like(await value(`r.runs.get("${result.run_id}")`), {
    snippet: "overdue",
    snippet_version: 1,
    input: { days: 3 },
  });
  like(await call("run", { snippet: "overdue", input: { days: "x" } }), {
    error: { field: "input.days" },
  });
  like(await call("run", { snippet: "overdu" }), {
    error: { code: "SNIPPET_NOT_FOUND", did_you_mean: ["overdue"] },
  });
  like(await call("run", { code: "input.a", input: '{"a": 1}' }), { value: 1 });
  like(await cli(["run", "--snippet", "overdue", "--input", '{"days": 2}'], { home }), {
    stdout: "2d\n",
  });
  like(await call("docs", { search: "late invoice" }), {
    matches: { 0: "snippets/overdue" },
    text: /snippet: "overdue", input: \{ days: number; unit\?: string \}/,
  });
  like(await call("docs", { topic: "snippets/overdue" }), { text: /^Count the late/ });

  await value(saving({ name: "overdue", code: "const input = 2; input" }));
  like(await call("run", { snippet: "overdue" }), { value: 2 });
  like(await value("r.snippets.get('overdue', { version: 1 })"), {
    code: first.code,
    versions: [{ version: 2 }, { version: 1 }],
  });
  like(await value("r.snippets.list()"), { snippets: [{ name: "overdue", version: 2 }] });
  like(await error("r.snippets.delete('overdue')"), { code: "CONFIRM_REQUIRED" });
  await value("r.snippets.delete('overdue', { confirm: true })");
  like(await error("r.snippets.get('overdue')"), { code: "SNIPPET_NOT_FOUND" });
});

test("what could not run is not saved", async () => {
  const { error } = await connect();
  const needsDays = { properties: { days: {} }, required: ["days"] };
  const cases = [
    [{ name: "a b" }, "name"],
    [{ code: "1;\nconst = 2" }, "code"],
    [{ input_schema: { type: "text" } }, "input_schema"],
    [{ input_schema: { days: "number" } }, "input_schema"],
    [{ schedule: "daily" }, "schedule"],
    [{ schedule: { cron: "0 9 * * *", timezone: "Mars" } }, "schedule"],
    [{ schedule: "0 9 * * *", input_schema: needsDays }, "schedule.input.days"],
  ];
  for (const [part, field] of cases)
    like(await error(saving({ name: "a", code: "1", ...part })), { field });
});

test("a hosted function that calls a source is refused, and told of snippets", async () => {
  const { call, value } = await connect([], { config: config.replace(/orgs.*/, "") });
  await value("r.projects.provision({ name: 'a' })");
  const deploy = (source) => call("deploy", { functions: { replace: { f: { source } } } });
  for (const code of ["await r.shop.read()", "const { shop } = r", "(r as any)['shop'].read()"]) {
    like(await deploy(`export default async () => { ${code} }`), {
      error: { message: /calls r\.shop/, next_actions: [{ why: /r\.snippets\.save/ }] },
    });
  }
  like(await deploy("export default () => Response.json([{ shop: 1 }].map((r) => r.shop))"), {
    error: undefined,
  });
});

test("a schedule keeps the project that it was saved with, and a restore says that it is back", async () => {
  const { run, value, call, home } = await connect();
  const [a, b] = await inTurn(["a", "b"], (name) =>
    value(`r.projects.provision({ name: "${name}" })`),
  );
  async function save(name, code) {
    const { approval } = await run(saving({ name, code, schedule: "* * * * *" }));
    like(approval, { detail: { schedule: { project_id: a.id } } });
    await cli(["approvals", "approve", approval.id], { home });
    await call("run", { resume: approval.id });
    return approval;
  }
  const name = "(await r.projects.get()).name";
  await value(`r.projects.use("${a.id}")`);
  await save("moves", `await r.projects.use("${b.id}"); ${name}`);
  const approval = await save(
    "stays",
    `await new Promise((done) => setTimeout(done, 300)); ${name}`,
  );
  const lines = readFileSync(join(home, "audit.jsonl"), "utf8").trim().split("\n").map(JSON.parse);
  like(
    lines.find(({ subject }) => subject === approval.id),
    { operation: "snippets.save", outcome: "approved", run_id: /^run_/ },
  );

  const file = join(folder(), "backup.tar");
  await value(saving({ name: "remade", code: "1" }));
  await value(saving({ name: "remade", code: "2" }));
  await cli(["backup", file], { home });
  for (const one of ["stays", "remade"])
    await value(`r.snippets.delete("${one}", { confirm: true })`);
  await value(saving({ name: "remade", code: "3" }));
  const { notes } = (await cli(["restore", file, "--json"], { home })).json;
  like(
    notes.filter((note) => /snippet/.test(note)),
    [/stays is back.*schedule/],
  );
  like(await value("r.snippets.get('remade')"), { code: "3", versions: [{ version: 1 }] });

  await sqlite(join(home, "platform.db"), "UPDATE snippets SET last_minute = last_minute - 1");
  await serve({ home });
  for (const [snippet, project] of Object.entries({ moves: "b", stays: "a" })) {
    const ended = `(await r.runs.list({ snippet: "${snippet}", status: "ok" })).runs[0]?.run_id`;
    await eventually(() => value(ended));
    like(await value(`r.runs.get(${ended})`), { value: project });
  }
});

for (const store of ["SQLite", "PostgreSQL"]) {
  test(`a schedule runs approved code as its saver, once, until they are revoked, in ${store}`, async () => {
    const database = store === "PostgreSQL" && (await postgres());
    const env = database ? database.env : {};
    const server = await serve({ env, config });
    const [ada, eve, rex] = await inTurn(["admin", "admin", "read-only"], async (role) => {
      const { id, token } = await server.token(role, "acme");
      return { id, ...(await server.connect(token)) };
    });
    const schedule = { cron: "* * * * *", input: { n: 7 } };
    async function save(who, snippet, verdict = "approve") {
      const { approval } = await who.run(saving({ schedule, ...snippet }));
      like(approval, { operation: "snippets.save", detail: { code: snippet.code } });
      await server.command(["approvals", verdict, approval.id]);
      return who.call("run", { resume: approval.id });
    }
    const code = "await r.shop.write(); [input.n, (await r.orgs.whoami()).principal.id]";
    like(await save(ada, { name: "job", code }), { value: { schedule } });
    like(await save(ada, { name: "job", code: "'changed'" }, "reject"), {
      error: { code: "APPROVAL_REJECTED" },
    });
    like(await ada.value(saving({ name: "job", code, schedule, description: "Renamed" })), {
      version: 2,
    });
    await save(ada, { name: "dropped", code });
    await ada.value(saving({ name: "dropped", code: "'unapproved'" }));
    await save(eve, { name: "revoked", code });
    await server.command(["tokens", "revoke", eve.id]);
    like(await rex.call("run", { snippet: "job" }), { error: { code: "WRITE_NOT_ALLOWED" } });
    like(await rex.error(saving({ name: "own", code })), { code: "WRITE_NOT_ALLOWED" });

    // A server that starts looks at the current minute, which this leaves unclaimed.
    const since = new Date().toISOString();
    const rewind =
      "UPDATE snippets SET last_minute = last_minute - 1 WHERE last_minute IS NOT NULL";
    await (database
      ? database.psql("\\c runcell", rewind)
      : sqlite(join(server.home, "platform.db"), rewind));
    const options = { env, config, home: database ? undefined : server.home };
    const replicas = await Promise.all([serve(options), serve(options)]);
    await eventually(() =>
      [server, ...replicas].some(({ child }) => /revoked does not run/.test(child.log)),
    );
    const fired = () =>
      ada.value(
        `(await r.runs.list({ since: "${since}", limit: 100 })).runs.filter((run) => run.scheduled)`,
      );
    await eventually(async () => (await fired()).some((run) => run.status === "ok"));
    const runs = await fired();
    assert.deepEqual([...new Set(runs.map((run) => run.snippet))], ["job"]);
    assert.equal(new Set(runs.map((run) => run.started_at.slice(0, 16))).size, runs.length);
    like(await ada.value(`r.runs.get("${runs.at(-1).run_id}")`), { value: [7, ada.id], writes: 1 });
  });
}
