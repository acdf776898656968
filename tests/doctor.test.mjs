import assert from "node:assert/strict";
import { test } from "node:test";
import { binary, cli, connect, execute, folder, like } from "./support/runcell.mjs";
import { httpServer, openapi, operation, tool } from "./support/servers.mjs";

const doctor = async (args, options) => (await cli(["doctor", "--json", ...args], options)).json;

/** A command line that runs runcell where the kernel seems to lack one system call. */
function without(call) {
  const script = `import ctypes, os, platform, struct, sys
number = {"x86_64": {"seccomp": 317, "landlock": 444, "userfaultfd": 323}, "aarch64": {"seccomp": 277, "landlock": 444, "userfaultfd": 282}}[platform.machine()][sys.argv[1]]
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50000 + 38), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl, long = ctypes.CDLL(None).prctl, ctypes.c_long
assert prctl(38, long(1), long(0), long(0), long(0)) == 0
assert prctl(22, long(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execv(sys.argv[2], sys.argv[2:])`;
  return [tool("python"), "-c", script, call, binary];
}

async function doctorWithout(call) {
  const [python, ...args] = without(call);
  return (await execute(python, [...args, "doctor", "--json"], { env: { RUNCELL_HOME: folder() } }))
    .json;
}

test("the tools are the eight, or six when read-only", async () => {
  const [all, reading] = await Promise.all([connect(), connect(["--read-only"])]);
  const names = ({ tools }) => tools.map(({ name }) => name).sort();
  assert.deepEqual(names(all), [
    "deploy",
    "docs",
    "doctor",
    "expand_result",
    "run",
    "status",
    "up",
    "whoami",
  ]);
  assert.deepEqual(names(reading), ["docs", "doctor", "expand_result", "run", "status", "whoami"]);
  like(await all.call("whoami", {}), {
    principal: {},
    memberships: [{ role: "admin" }],
    linked_identities: {},
    session_grade: /./,
  });
  like(await all.call("status", {}), {
    wallet: null,
    projects: [],
    time_zone: { utc_offset: /^[+-]/ },
  });
});

for (const cells of ["fork", "spawn"]) {
  test(`native code in a cell made by ${cells} reaches nothing`, async () => {
    const report = await doctor([], {
      home: folder({ "runcell.toml": `[limits]\ncells = "${cells}"` }),
    });
    like(report, {
      ok: true,
      blocking: [],
      checks: { 1: { name: "confinement", message: /seccomp.*cannot .*file.*socket/ } },
    });
  });
}

test("without seccomp nothing runs, and without Landlock it warns", async () => {
  like(await doctorWithout("seccomp"), {
    ok: false,
    blocking: [{ name: "cell" }, { name: "confinement" }],
  });
  like(await doctorWithout("landlock"), {
    ok: true,
    warnings: [{ name: "confinement", message: /lacks Landlock/ }],
  });
});

test("without userfaultfd, as in most containers, forked cells work all the same", async () => {
  const agent = await connect([], { program: without("userfaultfd") });
  like(
    [await agent.value("6 * 7"), await agent.call("doctor", {})],
    [42, { ok: true, warnings: [] }],
  );
});

test("a store that does not open", async () => {
  like(
    await doctor([], {
      home: folder({ "platform.db": "not a database, but long enough to look at" }),
    }),
    { ok: false, blocking: [{ name: "store" }] },
  );
});

test("a source that does not answer, a malformed operation, and a policy that matches nothing", async () => {
  const api = await httpServer();
  const paths = {
    "/a": { get: operation("good") },
    "/b": { get: operation("bad", [{ $ref: "#/nowhere" }]) },
  };
  const home = folder({
    "api.json": openapi(api.origin, paths),
    "runcell.toml": '[api.shop]\nspec = "api.json"\n[policy]\ndeny = ["shop.typo"]',
  });
  like(await doctor([], { home }), {
    blocking: [{ name: "policy" }],
    warnings: [{ name: "source.shop.operations", message: /bad/ }],
  });
  api.close();
  like(await doctor(["--mcp", "gone=false"], { home }), {
    blocking: { 0: { name: /^source/ }, 1: { name: /^source/ } },
  });
});

test("a required secret with no value", async () => {
  const agent = await connect();
  const { project_id } = await agent.value("r.projects.provision({ name: 'a' })");
  await agent.call("deploy", { project_id, secrets: { require: ["KEY"] }, allow_warnings: true });
  like(await agent.call("doctor", { project_id }), {
    ok: false,
    blocking: [{ name: "project.secrets", next_actions: [{ command: /KEY/ }] }],
  });
  await cli(["secrets", "set", "KEY", "--project", project_id], {
    home: agent.home,
    input: "value",
  });
  like(await agent.call("doctor", { project_id }), { ok: true });
});

test("under a limit on file sizes, cells start all the same", async () => {
  const agent = await connect([], {
    program: ["sh", "-c", 'ulimit -f 2048 && exec "$@"', "sh", binary],
  });
  assert.equal(await agent.value("6 * 7"), 42);
});
