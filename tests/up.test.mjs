import assert from "node:assert/strict";
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { chromium } from "playwright-core";
import { cli, connect, eventually, execute, folder, like, notes, root, start, write } from "./support/runcell.mjs";
import { request } from "./support/team.mjs";

const page = { "index.html": "<h1>one</h1>" };
const site = (path) => ({ site: { replace: { __source: "local-dir", path } } });
const built = (argv, rest) => ({ spec_version: 1, build: { commands: [{ id: "build", argv }] }, release: site("dist"), ...rest });
const releases = async (agent) => (await agent.value("r.project().apply.listReleases()")).releases.length;

test("the notes app works in Chromium after one up, and the example snippets read it", async () => {
  const agent = await connect([], { cwd: notes() });
  const progress = [];
  const result = await agent.call("up", { yes: true }, { onprogress: ({ message }) => progress.push(message) });
  like(result, { kind: "run402.up.result", status: "succeeded", diagnostics: [], result: { app_result: { kind: "run402.up.summary" } } });
  assert.ok(progress.includes("release.apply"), String(progress));
  const whole = await agent.value(`r.results.get("${result.result_ref}")`);
  like(whole, { verification: [{ ok: true }, { ok: true }], resources: { functions: ["notes"], migrations: ["001_notes"] } });

  const found = await execute("sh", ["-c", "command -v chromium || command -v chromium-browser || command -v google-chrome"]);
  const browser = await chromium.launch({ executablePath: found.stdout.trim() });
  try {
    const tab = await browser.newPage({ viewport: { width: 720, height: 400 } });
    await tab.goto(result.project.public_origin);
    await tab.getByLabel("New note").fill("Buy <b>milk</b>");
    await tab.getByRole("button").click();
    await tab.getByRole("listitem").waitFor();
    await tab.reload();
    assert.equal(await tab.getByRole("listitem").textContent(), "Buy <b>milk</b>");
    await tab.screenshot({ path: join(root, "target/notes.png") });
  } finally {
    await browser.close();
  }

  like(await agent.call("up", {}), { status: "succeeded" });
  assert.equal(await releases(agent), 1);
  const expected = { "notes-per-day.ts": [{ notes: 1 }], "project-health.ts": [{ name: "Notes", health: "healthy" }], "recent-errors.ts": [] };
  for (const name of readdirSync(join(root, "examples/snippets"))) {
    like(await agent.value(readFileSync(join(root, "examples/snippets", name), "utf8")), expected[name]);
  }
});

test("without yes it is blocked, and a dry run changes nothing", async () => {
  const agent = await connect([], { cwd: notes() });
  like(await agent.call("up", {}), { status: "blocked", diagnostics: [{ message: /would create.*yes/ }] });
  like(await agent.call("up", { dry_run: true, yes: true }), { status: "planned" });
  assert.deepEqual([existsSync(join(agent.cwd, ".run402")), existsSync(join(agent.home, "platform.db"))], [false, false]);
});

test("a plain folder is a site, less what is private, and its migrations run", async () => {
  const hidden = [".env", ".git/config", "node_modules/a.js", "migrations/10_b.sql", ".cache/x"];
  const files = { ...Object.fromEntries(hidden.map((name) => [name, "SELECT x FROM a"])), "migrations/2_a.sql": "\uFEFFCREATE TABLE a (x text);\r\n" };
  const agent = await connect([], { cwd: folder({ ...page, ...files, ".well-known/a": "known" }) });
  const { project, diagnostics } = await agent.call("up", { yes: true });
  assert.deepEqual(diagnostics, []);
  like(await request(`${project.public_origin}/.well-known/a`), { text: "known" });
  for (const name of hidden) like(await request(`${project.public_origin}/${name}`), { status: 404 });
});

test("each fault ends in a diagnostic, and leaves the live release", async () => {
  const agent = await connect([], { cwd: folder({ ...page, "empty/x": "" }) });
  const origin = (await agent.call("up", { yes: true })).project.public_origin;
  symlinkSync(folder({ "index.html": "private" }), join(agent.cwd, "out"));
  const release = { site: { replace: { "index.html": "two" } } };
  const operator = (line) => ({ code: "OPERATOR_APPROVAL_REQUIRED", message: line });
  for (const [manifest, input, diagnostic] of [
    [{}, { source: "empty" }, { code: "APP_NOT_FOUND" }],
    [{}, { source: homedir() }, { code: "APP_NOT_FOUND" }],
    ["{ broken", {}, { code: "INVALID_SPEC", message: /line 1/ }],
    [site("out"), {}, { code: "INVALID_SPEC" }],
    [{ release, secrets: { KEY: {} } }, {}, { code: "MISSING_REQUIRED_SECRET", next_actions: { 0: { command: /secrets set KEY/ } } }],
    [built(["sh", "-c", "echo the cause; exit 3"]), {}, { code: "BUILD_FAILED", message: /the cause/ }],
    [{ release, build: { commands: [{ id: "a", shell: "true" }] } }, {}, { message: /allow_shell_build/ }],
    [{ release }, { build_mode: "remote" }, { code: "UNSUPPORTED_FEATURE" }],
    [built(["true"]), { build_mode: "local" }, operator(/allow_local_build = true/)],
    [{ release, secrets: { KEY: { source_env: "PATH" } } }, {}, operator(/source_env = \["PATH"\]/)],
    [{ release, verify: { http: [{ id: "a", url: "http://127.0.0.1:9/", expect: { status: 200 } }] } }, {}, operator(/check_origins/)],
    [{}, { source: folder(page) }, operator(/source_dirs/)],
    [{}, { source: "https://localhost/a.git" }, operator(/allow_git = true/)],
  ]) {
    write(agent.cwd, { "run402.json": manifest });
    const result = await agent.call("up", { yes: true, ...input });
    like(result, { status: /failed|blocked/, diagnostics: [diagnostic], next_actions: (actions) => actions.length > 0 });
    like(await request(origin), { text: page["index.html"] });
  }
  write(agent.cwd, { "run402.json": { release, verify: { http: [{ id: "gone", path: "/gone.js", expect: { status: 200 } }] } } });
  const { status, next_actions } = await agent.call("up", { yes: true });
  like([status, await request(origin)], ["deployed_unverified", { text: "two" }]);
  const rollback = next_actions.find(({ command }) => command?.includes("rollback")).command;
  like(await cli(rollback.split(" ").slice(1), { home: agent.home }), { status: 0 });
  await eventually(async () => (await request(origin)).text === page["index.html"]);
});

test("a Vite project builds in the sandbox, and again after an edit", async () => {
  const cwd = folder({ "index.html": '<script type="module" src="/main.js"></script>', "package.json": { type: "module" }, "run402.json": built(["vite", "build"]) });
  const copy = (name) => {
    const [from, to] = [root, cwd].map((base) => join(base, "node_modules", name));
    if (!existsSync(from) || existsSync(to)) return;
    cpSync(from, to, { recursive: true });
    const { dependencies, optionalDependencies } = JSON.parse(readFileSync(join(from, "package.json")));
    Object.keys({ ...dependencies, ...optionalDependencies }).forEach(copy);
  };
  copy("vite");
  mkdirSync(join(cwd, "node_modules/.bin"));
  symlinkSync("../vite/bin/vite.js", join(cwd, "node_modules/.bin/vite"));
  const agent = await connect([], { cwd });
  for (const word of ["first", "second"]) {
    write(cwd, { "main.js": `document.title = "${word}";` });
    const { project, diagnostics } = await agent.call("up", { yes: true });
    assert.deepEqual(diagnostics, []);
    const [, script] = (await request(project.public_origin)).text.match(/src="(.*?)"/);
    like(await request(project.public_origin + script), { text: new RegExp(word) });
  }
});

test("a build cannot reach runcell's state, other files, the environment or the network", async () => {
  const [home, other] = [folder({ "mine.txt": "state" }), folder({ "mine.txt": "private" })];
  const probe = `const fs = require("fs"), net = require("net");
    const tried = (act) => { try { act(); return "done"; } catch { return "refused"; } };
    const listens = (where) => new Promise((done) => net.createServer().on("error", () => done("refused")).listen(where, () => done("done")));
    (async () => {
      const report = {
        own: tried(() => fs.readFileSync("probe.cjs")),
        state: tried(() => fs.readFileSync(${JSON.stringify(join(home, "mine.txt"))})),
        other: tried(() => fs.readFileSync(${JSON.stringify(join(other, "mine.txt"))})),
        parent: tried(() => fs.readFileSync("/proc/" + process.ppid + "/environ")),
        env: process.env.PRIVATE ?? process.env.RUNCELL_HOME ?? "refused",
        tcp: await listens(0),
        unix: await listens("socket"),
      };
      tried(() => (fs.mkdirSync(".git/hooks", { recursive: true }), fs.writeFileSync(".git/hooks/pre-commit", "x")));
      tried(() => fs.chmodSync(${JSON.stringify(other)}, 0o777));
      fs.mkdirSync("dist");
      fs.writeFileSync("dist/index.html", JSON.stringify(report));
      process.exit();
    })();`;
  const cwd = folder({ "probe.cjs": probe, ".git/HEAD": "x", "run402.json": built(["node", "probe.cjs"]) });
  const agent = await connect([], { home, cwd, env: { PRIVATE: "value" } });
  const { project, diagnostics } = await agent.call("up", { yes: true });
  assert.deepEqual(diagnostics, []);
  const { own, ...rest } = (await request(project.public_origin)).json;
  assert.deepEqual([own, new Set(Object.values(rest)), readdirSync(join(cwd, ".git"))], ["done", new Set(["refused"]), ["HEAD"]]);
  assert.equal(statSync(other).mode & 0o777, 0o700);
});

test("killed halfway, it resumes in the same project", async () => {
  const [home, cwd] = [folder(), folder({ "run402.json": built(["sleep", "20"]), "dist/index.html": "1" })];
  const first = start(["up", "--yes"], { home, cwd, env: { TMPDIR: folder() } });
  await eventually(() => existsSync(join(cwd, ".run402/project.json")));
  first.kill("SIGKILL");
  await first.exited;
  write(cwd, { "run402.json": built(["true"]) });
  like((await cli(["up", "--yes", "--json"], { home, cwd })).json, { status: "succeeded" });
  like((await cli(["status", "--json"], { home, cwd })).json, { projects: [{}], tier: "prototype" });
});

test("the commands check, plan, ship from Git, query and keep secrets", async () => {
  const [home, cwd] = [folder(), notes()];
  const run = (args, input) => cli(args, { home, cwd, input });
  like(await run(["up", "--check"]), { status: 0 });
  like(await run(["up"]), { status: 1 });
  like(await run(["up", "-y"]), { status: 0, stdout: /localhost/ });
  write(cwd, { "public/a.txt": "a" });
  const [plan] = (await run(["up", "--plan"])).stdout.match(/plan_\w+/);
  write(cwd, { "public/a.txt": "b" });
  like(await run(["up", "--require-plan", plan, "--json"]), { status: 1, stdout: /PLAN_MISMATCH/ });
  write(cwd, { "public/a.txt": "a" });
  like(await run(["up", "--require-plan", plan]), { status: 0 });
  like((await run(["sql", "SELECT $1 AS one", "--params", "[1]", "--json"])).json, { rows: [{ one: 1 }] });
  like(await run(["secrets", "set", "KEY"], "value"), { status: 0 });
  assert.match(readFileSync(join(home, "audit.jsonl"), "utf8"), /"secrets\.set","outcome":"ok"}\n$/);
  like([await run(["secrets", "list"]), await run(["secrets", "delete", "KEY"])], [{ stdout: /KEY/ }, { status: 1, stderr: /--confirm/ }]);
  like(await run(["deploy", "-", "--json"], JSON.stringify({ site: { patch: { put: { "b.txt": { path: "public/a.txt" } } } } })), { status: 0, stdout: /b\.txt/ });
  for (const command of ["logs", "whoami", "status", "doctor", "rollback", "restore"]) like(await run([command]), { status: 0 }, command);

  const repository = folder(page);
  await execute("sh", ["-c", "git init -q && git add . && git -c user.name=t -c user.email=t@localhost commit -qm first"], { cwd: repository });
  const clones = [await run(["up", `file://${repository}`, "-y", "--json"]), await run(["up", `file://${repository}`, "-y", "--json"])];
  like(clones[1].json, { status: "succeeded", project: { id: clones[0].json.project.id } });
});
