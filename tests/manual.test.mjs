// What the manual shows is run.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import {
  atEnd,
  cellsOf,
  descendants,
  eventually,
  binary,
  cli,
  connect,
  execute,
  folder,
  like,
  notes,
  root,
  write,
} from "./support/runcell.mjs";
import { tool } from "./support/servers.mjs";
import { request } from "./support/team.mjs";

const pages = [
  "README.md",
  ...["docs", "src/agent/guides"].flatMap((name) =>
    readdirSync(join(root, name))
      .filter((file) => file.endsWith(".md"))
      .map((file) => join(name, file)),
  ),
];
const blocks = (kind) =>
  pages.flatMap((page) =>
    [
      ...readFileSync(join(root, page), "utf8").matchAll(
        new RegExp(`^\`\`\`${kind}\n(.*?)^\`\`\``, "gms"),
      ),
    ].map(([, text]) => text),
  );

test("the manifest, the function and every snippet", async () => {
  const [[manifest], [handler]] = [blocks("json"), blocks("ts function")];
  const agent = await connect([], {
    cwd: write(notes(), { "run402.json": manifest, "functions/notes.ts": handler }),
  });
  const { project } = await agent.call("up", { yes: true });
  like(
    (await request(`${project.public_origin}/api/notes`, { method: "POST", body: { body: "a" } }))
      .json,
    [{ body: "a" }],
  );
  assert.ok(blocks("ts").length >= 5);
  for (const snippet of blocks("ts")) {
    await agent.value(`r.projects.use("${project.id}")`);
    assert.notEqual(await agent.value(snippet), null);
  }
});

test("every config is accepted", async () => {
  for (const config of blocks("toml")) {
    const { checks } = (
      await cli(["doctor", "--json"], {
        home: folder({ "runcell.toml": config.replace("npx", "false") }),
        env: { GITHUB_TOKEN: "MARKER-token" },
      })
    ).json;
    like(checks[0], { name: "cell", status: "ok" });
  }
});

test("the demo", async () => {
  like(
    await execute(process.execPath, [join(root, "examples/demo.mjs")], {
      env: { RUNCELL_BIN: binary },
    }),
    { status: 0, stdout: /"city": "Tunis"/ },
  );
});

test("the archive, the npm packages and the wheel run on the libraries that they carry", async () => {
  const [cwd, dist, work] = [folder(), folder(), folder()];
  const env = { ...process.env, PATH: `${process.env.PATH}:${dirname(tool("python3"))}` };
  const { stdout } = await execute(join(root, "scripts/package"), [dist, "--registries"], { env });
  like(await execute(join(root, "scripts/try-packages"), [dist, work], { env }), {
    status: 0,
    stderr: "",
  });
  for (const program of ["node_modules/.bin/runcell", "venv/bin/runcell"]) {
    const agent = await connect([], { program: [join(work, program)] });
    assert.equal(await agent.value("6 * 7"), 42);
    // No launcher is left between the client and the program, to be killed in its place.
    assert.match(readlinkSync(`/proc/${agent.pid}/exe`), /bin\/runcell$/);
    const zygote = descendants(agent.pid).find(({ name }) => name === "runcell-zygote");
    const maps = readFileSync(`/proc/${zygote.pid}/maps`, "utf8");
    for (const [path] of maps.matchAll(/\/.*libnode.*/g)) assert.ok(path.startsWith(work), path);
  }

  await execute("tar", ["-xzf", stdout.trim(), "--strip-components=1"], { cwd });
  like(
    await execute("bin/runcell", ["run", "-e", "6 * 7"], { cwd, env: { RUNCELL_HOME: folder() } }),
    { stdout: "42\n" },
  );
  const licences = readFileSync(join(cwd, "share/doc/runcell/THIRD-PARTY.txt"), "utf8");
  for (const name of ["tokio", "readable-stream"]) {
    assert.match(
      licences,
      new RegExp(`^== ${name} \\S+ \\(MIT\\)\\n[^=]*Permission is hereby`, "m"),
    );
  }
  const server = spawn("bin/runcell", ["mcp"], { cwd, env: { RUNCELL_HOME: folder() } });
  atEnd(() => server.kill());
  const [{ pid }] = await eventually(() => cellsOf(server.pid).length > 0 && cellsOf(server.pid));
  const libraries = readFileSync(`/proc/${pid}/maps`, "utf8").match(/\/.*\.so\b.*/g);
  assert.deepEqual(
    libraries.filter((path) => !path.startsWith(cwd) && !/^(\/usr)?\/lib/.test(path)),
    [],
  );
  like(
    await execute(
      "bash",
      ["-c", ". share/bash-completion/completions/runcell && complete -p runcell"],
      { cwd },
    ),
    { status: 0 },
  );
});
