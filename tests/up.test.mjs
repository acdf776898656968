import assert from "node:assert/strict";
import {
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
} from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "./support/browser.mjs";
import {
  cli,
  connect,
  descendants,
  eventually,
  execute,
  folder,
  isAlive,
  like,
  notes,
  root,
  start,
  write,
} from "./support/runcell.mjs";
import { request } from "./support/team.mjs";

const page = { "index.html": "<h1>one</h1>" };
const site = (path) => ({ site: { replace: { __source: "local-dir", path } } });
const built = (argv, rest) => ({
  spec_version: 1,
  build: { commands: [{ id: "build", argv }] },
  release: site("dist"),
  ...rest,
});
const releases = async (agent) =>
  (await agent.value("r.project().apply.listReleases()")).releases.length;

test("the notes app works in Chromium after one up, and the example snippets read it", async () => {
  const agent = await connect([], { cwd: notes() });
  const progress = [];
  const result = await agent.call(
    "up",
    { yes: true },
    { onprogress: ({ message }) => progress.push(message) },
  );
  like(result, {
    kind: "run402.up.result",
    status: "succeeded",
    diagnostics: [],
    result: { app_result: { kind: "run402.up.summary" } },
  });
  assert.ok(progress.includes("release.apply"), String(progress));
  const whole = await agent.value(`r.results.get("${result.result_ref}")`);
  like(whole, {
    verification: [{ ok: true }, { ok: true }],
    resources: { functions: ["notes"], migrations: ["001_notes"] },
  });

  const browser = await chromium();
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
  const expected = {
    "notes-per-day.ts": [{ notes: 1 }],
    "project-health.ts": [{ name: "Notes", health: "healthy" }],
    "recent-errors.ts": [],
  };
  for (const name of readdirSync(join(root, "examples/snippets"))) {
    like(
      await agent.value(readFileSync(join(root, "examples/snippets", name), "utf8")),
      expected[name],
    );
  }
});

test("without yes it is blocked, and a dry run changes nothing", async () => {
  const agent = await connect([], { cwd: notes() });
  like(await agent.call("up", {}), {
    status: "blocked",
    diagnostics: [{ message: /would create.*yes/ }],
  });
  like(await agent.call("up", { dry_run: true, yes: true }), { status: "planned" });
  assert.deepEqual(
    [existsSync(join(agent.cwd, ".run402")), existsSync(join(agent.home, "platform.db"))],
    [false, false],
  );
});

test("a plain folder is a site, less what is private, and its migrations run", async () => {
  const hidden = [".env", ".git/config", "node_modules/a.js", "migrations/10_b.sql", ".cache/x"];
  const files = {
    ...Object.fromEntries(hidden.map((name) => [name, "SELECT x FROM a"])),
    "migrations/2_a.sql": "\uFEFFCREATE TABLE a (x text);\r\n",
  };
  const agent = await connect([], { cwd: folder({ ...page, ...files, ".well-known/a": "known" }) });
  const { project, diagnostics } = await agent.call("up", { yes: true });
  assert.deepEqual(diagnostics, []);
  like(await request(`${project.public_origin}/.well-known/a`), { text: "known" });
  for (const name of hidden)
    like(await request(`${project.public_origin}/${name}`), { status: 404 });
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
    [
      { release, secrets: { KEY: {} } },
      {},
      { code: "MISSING_REQUIRED_SECRET", next_actions: { 0: { command: /secrets set KEY/ } } },
    ],
    [
      built(["sh", "-c", "echo the cause; exit 3"]),
      {},
      { code: "BUILD_FAILED", message: /the cause/ },
    ],
    [
      { release, build: { commands: [{ id: "a", shell: "true" }] } },
      {},
      { message: /allow_shell_build/ },
    ],
    [{ release }, { build_mode: "remote" }, { code: "UNSUPPORTED_FEATURE" }],
    [built(["true"]), { build_mode: "local" }, operator(/allow_local_build = true/)],
    [
      { release, secrets: { KEY: { source_env: "PATH" } } },
      {},
      operator(/source_env = \["PATH"\]/),
    ],
    [
      {
        release,
        verify: { http: [{ id: "a", url: "http://127.0.0.1:9/", expect: { status: 200 } }] },
      },
      {},
      operator(/check_origins/),
    ],
    [{}, { source: folder(page) }, operator(/source_dirs/)],
    [{}, { source: "https://localhost/a.git" }, operator(/allow_git = true/)],
  ]) {
    write(agent.cwd, { "run402.json": manifest });
    const result = await agent.call("up", { yes: true, ...input });
    like(result, {
      status: /failed|blocked/,
      diagnostics: [diagnostic],
      next_actions: (actions) => actions.length > 0,
    });
    like(await request(origin), { text: page["index.html"] });
  }
  write(agent.cwd, {
    "run402.json": {
      release,
      verify: { http: [{ id: "gone", path: "/gone.js", expect: { status: 200 } }] },
    },
  });
  const { status, next_actions } = await agent.call("up", { yes: true });
  like([status, await request(origin)], ["deployed_unverified", { text: "two" }]);
  const rollback = next_actions.find(({ command }) => command?.includes("rollback")).command;
  like(await cli(rollback.split(" ").slice(1), { home: agent.home }), { status: 0 });
  await eventually(async () => (await request(origin)).text === page["index.html"]);
});

test("a Vite project builds in the sandbox, and again after an edit", async () => {
  const cwd = folder({
    "index.html": '<script type="module" src="/main.js"></script>',
    "package.json": { type: "module" },
    "run402.json": built(["vite", "build"]),
  });
  const copy = (name) => {
    const [from, to] = [root, cwd].map((base) => join(base, "node_modules", name));
    if (!existsSync(from) || existsSync(to)) return;
    cpSync(from, to, { recursive: true });
    const { dependencies, optionalDependencies } = JSON.parse(
      readFileSync(join(from, "package.json")),
    );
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
  const cwd = folder({
    "probe.cjs": probe,
    ".git/HEAD": "x",
    "run402.json": built(["node", "probe.cjs"]),
  });
  const agent = await connect([], { home, cwd, env: { PRIVATE: "value" } });
  const { project, diagnostics } = await agent.call("up", { yes: true });
  assert.deepEqual(diagnostics, []);
  const { own, ...rest } = (await request(project.public_origin)).json;
  assert.deepEqual(
    [own, new Set(Object.values(rest)), readdirSync(join(cwd, ".git"))],
    ["done", new Set(["refused"]), ["HEAD"]],
  );
  assert.equal(statSync(other).mode & 0o777, 0o700);
});

test("killed halfway, it resumes in the same project", async () => {
  const [home, cwd] = [
    folder(),
    folder({ "run402.json": built(["sleep", "20"]), "dist/index.html": "1" }),
  ];
  const first = start(["up", "--yes"], { home, cwd, env: { TMPDIR: folder() } });
  await eventually(() => existsSync(join(cwd, ".run402/project.json")));
  first.kill("SIGKILL");
  await first.exited;
  write(cwd, { "run402.json": built(["true"]) });
  like((await cli(["up", "--yes", "--json"], { home, cwd })).json, { status: "succeeded" });
  like((await cli(["status", "--json"], { home, cwd })).json, {
    projects: [{}],
    tier: "prototype",
  });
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
  like((await run(["sql", "SELECT $1 AS one", "--params", "[1]", "--json"])).json, {
    rows: [{ one: 1 }],
  });
  like(await run(["secrets", "set", "KEY"], "value"), { status: 0 });
  assert.match(
    readFileSync(join(home, "audit.jsonl"), "utf8"),
    /"secrets\.set","outcome":"ok"}\n$/,
  );
  like(
    [await run(["secrets", "list"]), await run(["secrets", "delete", "KEY"])],
    [{ stdout: /KEY/ }, { status: 1, stderr: /--confirm/ }],
  );
  like(
    await run(
      ["deploy", "-", "--json"],
      JSON.stringify({ site: { patch: { put: { "b.txt": { path: "public/a.txt" } } } } }),
    ),
    { status: 0, stdout: /b\.txt/ },
  );
  for (const command of ["logs", "whoami", "status", "doctor", "rollback", "restore"])
    like(await run([command]), { status: 0 }, command);

  const repository = folder(page);
  await execute(
    "sh",
    [
      "-c",
      "git init -q && git add . && git -c user.name=t -c user.email=t@localhost commit -qm first",
    ],
    { cwd: repository },
  );
  const clones = [
    await run(["up", `file://${repository}`, "-y", "--json"]),
    await run(["up", `file://${repository}`, "--idempotency-key", "2", "--json"]),
  ];
  like(clones[1].json, { status: "succeeded", project: { id: clones[0].json.project.id } });
  like(await run(["up", `file://${repository}`, "--plan"]), { stdout: /--require-plan plan_/ });
  await execute("git", ["branch", "fix/a"], { cwd: repository });
  like((await run(["up", `file://${repository}#fix/a`, "-y", "--json"])).json, {
    project: { name: clones[0].json.project.name },
  });
});

test("a new app at an old path gets a project of its own", async () => {
  const [home, cwd] = [folder(), folder(page)];
  const up = async () => (await cli(["up", "-y", "--json"], { home, cwd })).json.project.id;
  const first = await up();
  assert.deepEqual(readdirSync(join(cwd, ".run402")), ["project.json"]);
  rmSync(join(cwd, ".run402"), { recursive: true });
  assert.notEqual(await up(), first);
});

test("--yes does not let a manifest leave the sandbox, and a flag that names the step does", async () => {
  const local = {
    build: { mode: "local", commands: [{ id: "a", argv: ["touch", "ran"] }] },
    release: site("dist"),
  };
  const [home, cwd] = [folder(), folder({ "run402.json": local, "dist/index.html": "1" })];
  like(
    [await cli(["up", "-y"], { home, cwd }), existsSync(join(cwd, "ran"))],
    [{ status: 1, stderr: /allow_local_build = true/ }, false],
  );
  like(
    [await cli(["up", "-y", "--build-mode", "local"], { home, cwd }), existsSync(join(cwd, "ran"))],
    [{ status: 0 }, true],
  );
  write(cwd, {
    "run402.json": { release: site("dist"), secrets: { KEY: { source_env: "PATH" } } },
  });
  like(await cli(["up", "-y"], { home, cwd }), { status: 1, stderr: /source_env = / });
});

test("a secret from the environment changes only with a deploy", async () => {
  const functions = {
    replace: { f: { source: "export default () => Response.json(process.env.KEY.length)" } },
  };
  const [home, cwd] = [
    folder({ "runcell.toml": '[up]\nsource_env = ["KEY"]' }),
    folder({ "run402.json": { release: { functions }, secrets: { KEY: { source_env: "KEY" } } } }),
  ];
  const up = async (KEY, ...flags) => {
    const { stdout } = await cli(["up", "-y", ...flags], { home, cwd, env: { KEY } });
    return [
      stdout,
      (await cli(["run", "-e", "(await r.project().functions.invoke('f')).body"], { home, cwd }))
        .json,
    ];
  };
  like(
    [await up("12345"), await up("")],
    [
      [/./, 5],
      [/./, 5],
    ],
  );
  like(
    [await up("123456", "--plan"), await up("123456", "--require-plan", "other")],
    [
      [/Would set .* KEY/, 5],
      [/PLAN_MISMATCH/, 5],
    ],
  );
  like(await up("123456"), [/./, 6]);
  like(await up("1".repeat(70_000), "--json"), [/"status":"deployed_unverified"/, 6]);
  write(cwd, {
    "run402.json": {
      release: { functions, database: { migrations: [{ id: "1", sql: "wrong" }] } },
      secrets: { KEY: { source_env: "KEY" } },
    },
  });
  like(await up("1234567"), [/failed/, 6]);
});

test("--check names a migration that the manifest omits, and a file that the build must make", async () => {
  const cwd = write(notes(), { "migrations/002_more.sql": "SELECT 1" });
  like(await cli(["up", "--check"], { cwd }), {
    status: 0,
    stdout: /does not list them: migrations\/002_more\.sql\./,
  });
  write(cwd, {
    "run402.json": built(["true"], {
      release: { database: { migrations: [{ id: "1", sql_path: "typo.sql" }] } },
    }),
  });
  like(await cli(["up", "--check"], { cwd }), { status: 0, stdout: /typo\.sql is missing/ });
});

test("runcell's state is not published through a symlink", async () => {
  const cwd = folder({
    "dist/index.html": "1",
    "data/open.txt": "open",
    "data/state/runcell.toml": "",
    "run402.json": site("dist"),
  });
  symlinkSync("../data", join(cwd, "dist/data"));
  const { json } = await cli(["up", "-y", "--json"], { home: join(cwd, "data/state"), cwd });
  like(json, { status: "succeeded", resources: { site_files: 2 } });
});

test("copying a build back loses no file when the folder has changed meanwhile", async () => {
  const script =
    "sleep 0.5; mkdir cache gone/../new; rm -r gone kind; mkdir kind; echo more >>a.txt; echo made >z.txt";
  const [cwd, TMPDIR] = [
    folder({
      "run402.json": built(["sh", "-c", script]),
      "dist/index.html": "1",
      "a.txt": "own\n",
      "gone/x": "",
      kind: "",
    }),
    folder(),
  ];
  const up = cli(["up", "-y"], { cwd, env: { TMPDIR } });
  await eventually(() =>
    readdirSync(TMPDIR, { recursive: true }).some((name) => name.endsWith("app/a.txt")),
  );
  await sleep(100);
  write(cwd, { "cache/kept": "" });
  like(await up, { status: 0 });
  assert.deepEqual(readdirSync(cwd).sort(), [
    ".run402",
    "a.txt",
    "cache",
    "dist",
    "kind",
    "new",
    "run402.json",
    "z.txt",
  ]);
  assert.deepEqual(
    [readFileSync(join(cwd, "a.txt"), "utf8"), statSync(join(cwd, "kind")).isDirectory()],
    ["own\nmore\n", true],
  );
});

test("Ctrl-C ends a build's processes and removes its copy, and a build has limits", async () => {
  const [cwd, TMPDIR] = [
    folder({ "run402.json": built(["sh", "-c", "sleep 30; true"]) }),
    folder(),
  ];
  const up = start(["up", "-y"], { cwd, env: { TMPDIR } });
  const { pid } = await eventually(() => descendants(up.pid).find(({ name }) => name === "sleep"));
  assert.match(
    readFileSync(`/proc/${pid}/limits`, "utf8"),
    /Max file size +5368709120 [^]*Max data size +\d/,
  );
  up.kill("SIGINT");
  assert.deepEqual([(await up.exited)[0], readdirSync(TMPDIR)], [130, []]);
  await eventually(() => !isAlive(pid));
});
