// `add`, `remove` and `import` edit the config, and a running server takes that up.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { cli, connect, eventually, folder, like, root, write } from "./support/runcell.mjs";
import { httpServer, mcpServer, openapi, operation, readTool, text } from "./support/servers.mjs";

const configOf = (home) => readFileSync(join(home, "runcell.toml"), "utf8");
const everything = join(root, "node_modules/.bin/mcp-server-everything");
const api = await httpServer(({ path, send }) => {
  if (path === "/missing") return send(404);
  if (path !== "/openapi") return;
  const post = (name) => [`/${name}`, { post: operation(name) }];
  return openapi(
    api.origin,
    Object.fromEntries(
      ["searchOrders", "createOrder", "getOrCreateCart", "findAndDelete"].map(post),
    ),
  );
});
const remote = await mcpServer({
  tools: () => [readTool("ping")],
  call: () => ({ content: [text("pong")] }),
});

test("`add` finds out what a target is, and `remove` leaves the file as it was", async () => {
  for (const original of [
    "",
    "# Mine.\n",
    "# Mine.\r\n[limits] # why\r\nmemory_mb = 128 # so\r\n",
  ]) {
    const home = folder({ "runcell.toml": original });
    const add = async (...words) => (await cli(["add", "--json", ...words], { home })).json;
    like(await add("shop", `${api.origin}/openapi`, "--yes"), {
      kind: "openapi",
      proposed_reads: ["shop.searchOrders"],
    });
    like(await add("far", remote.origin), { kind: "mcp", operations: 1 });
    like(await cli(["run", "-e", "await r.shop.searchOrders(); r.far.ping()"], { home }), {
      stdout: /pong/,
    });
    assert.ok(configOf(home).startsWith(original), configOf(home));
    for (const name of ["shop", "far"]) like(await cli(["remove", name], { home }), { status: 0 });
    assert.equal(configOf(home), original);
  }
});

test("a target that is wrong adds nothing, and a `read` line needs a yes", async () => {
  const home = folder();
  like(await cli(["add", "shop", `${api.origin}/openapi`], { home }), {
    stdout: /read = \["shop.searchOrders"\]/,
  });
  like(await cli(["add", "all", "--", everything], { home }), { stdout: /an MCP server/ });
  const before = configOf(home);
  assert.doesNotMatch(before, /policy/);
  for (const [words, stderr] of [
    [["x", `${api.origin}/missing`], /OpenAPI.*404.*\n.*MCP.*\n.*GraphQL/],
    [["x", "no-such.yaml"], /no file/],
    [["x", "--", "no-such-program"], /no-such-program/],
    [["shop", remote.origin], /already/],
    [["projects", remote.origin], /built-in/],
  ]) {
    like(await cli(["add", ...words], { home }), { status: (status) => status > 0, stderr });
  }
  assert.equal(configOf(home), before);
});

test("a running server takes up a change, keeps its sessions, and outlives a broken file", async () => {
  const far = `[mcp.far]\nurl = "${remote.origin}"\n`;
  const agent = await connect([], { config: far });
  const sessions = () => remote.requests.filter(({ body }) => body.includes('"initialize"')).length;
  await agent.value("r.far.ping()");
  const before = sessions();
  await cli(["add", "shop", `${api.origin}/openapi`, "--yes"], { home: agent.home });
  await eventually(async () => (await agent.run("r.shop.searchOrders()")).status === "ok");
  await agent.value("r.far.ping()");
  assert.equal(sessions(), before);

  for (const [at, broken] of ["[mcp", `${far}[policy]\ndeny = ["far.pnig"]`].entries()) {
    write(agent.home, { "runcell.toml": broken });
    await eventually(() => agent.log().split("stays in force").length === at + 2);
    await agent.value("r.shop.searchOrders()");
  }
  write(agent.home, { "runcell.toml": `${far}[policy]\ndeny = ["far.ping"]` });
  await eventually(async () => (await agent.run("r.far.ping()")).error?.code === "POLICY_DENIED");
  like(await agent.error("r.shop.searchOrders()"), { code: "RUN_UNKNOWN_MEMBER" });
});

test("`import` reads each client's file as it is saved", async () => {
  const cwd = folder({
    ".mcp.json": JSON.stringify({ mcpServers: { refused: { command: "x" } } }),
    ".vscode/mcp.json": `\uFEFF{ // Work.\r\n "inputs": [], "servers": { "io.github/code": { "type": "http", "url": "${remote.origin}", "headers": { "x-key": "\${input:api-key}" }, }, }, }`,
  });
  const program = (env) => ({ command: everything, env });
  const user = folder({
    ".claude.json": JSON.stringify({
      mcpServers: {
        rc: { command: "/opt/runcell", args: ["mcp"] },
        unset: program({ KEY: "${NOT_SET}" }),
      },
      projects: {
        [cwd]: {
          disabledMcpjsonServers: ["refused"],
          mcpServers: { claude: program({ SEEN: "${WORD}-${ABSENT:-default}" }) },
        },
        "/other": { mcpServers: { foreign: program() } },
      },
    }),
    ".config/Claude/claude_desktop_config.json": JSON.stringify({
      mcpServers: { desktop: program({ SEEN: "${WORD}", TOKEN: "in-MARKER-file" }) },
    }),
    ".cursor/mcp.json": JSON.stringify({
      mcpServers: {
        cursor: { command: `${everything} stdio`, env: { SEEN: "${env:WORD}", PORT: 1 } },
        off: { ...program(), disabled: true },
      },
    }),
    ".gemini/settings.json": JSON.stringify({
      theme: "x",
      mcpServers: { gemini: program({ SEEN: "$WORD" }), projects: { httpUrl: remote.origin } },
    }),
    ".codex/config.toml": `model = "m"\n[mcp_servers.codex]\nurl = "${remote.origin}"\nbearer_token_env_var = "WORD"\nstartup_timeout_sec = 5`,
  });
  const options = {
    home: folder({ "runcell.toml": "" }),
    cwd,
    env: { HOME: user, WORD: "hi", API_KEY: "key-MARKER" },
  };
  like(await cli(["import"], options), {
    stdout: /desktop: [^]*Skipped rc: it is runcell[^]*--yes/,
  });
  assert.equal(configOf(options.home), "");
  const { servers, skipped } = (await cli(["import", "--yes", "--json"], options)).json;
  const names = (list) => list.map(({ name }) => name).join(" ");
  assert.deepEqual(
    [names(servers), names(skipped)],
    ["claude unset desktop cursor io_github_code codex gemini mcp_projects", "refused rc off"],
  );
  like(await cli(["import", "cursor", "--yes"], options), { stdout: /nothing to add/ });

  const agent = await connect([], {
    ...options,
    config: `${configOf(options.home)}\n[policy]\ndeny = ["unset.x"]`,
  });
  const seen =
    "Promise.all(['claude', 'desktop', 'cursor', 'gemini'].map(async (name) => (await r[name].getEnv()).SEEN))";
  assert.deepEqual(await agent.value(seen), ["hi-default", "${WORD}", "hi", "hi"]);
  await agent.value("r.io_github_code.ping()");
  like(remote.requests.at(-1).headers, { "x-key": "key-MARKER" });
  await agent.value("r.codex.ping()");
  like(remote.requests.at(-1).headers, { authorization: "Bearer hi" });
  assert.match(agent.log(), /`unset` is left out.*NOT_SET/);
});

test("`remove` keeps the comments of other lines, and leaves no config that fails", async () => {
  const sources = ["keep", "shop"]
    .map((name) => `[mcp.${name}]\nurl = "${remote.origin}"\n`)
    .join("");
  const home = folder({
    "runcell.toml": `${sources}[policy]\ndeny = [\n  "keep.ping", # never\n  "shop.ping",\n]\n`,
  });
  like(await cli(["remove", "shop"], { home }), { status: 0 });
  assert.match(configOf(home), /"keep.ping", # never\s*]/);
  write(home, { "runcell.toml": `${sources}[policy]\ndeny = ["shop*.ping"]` });
  like(await cli(["remove", "shop"], { home }), { status: 2, stderr: /matches no operation/ });
});

test("a call that waits for its source does not outlive that source's limits", async () => {
  let resolve;
  const removed = new Promise((done) => (resolve = done));
  const calls = [];
  const slow = await httpServer(async ({ path }) => {
    if (path !== "/openapi") return calls.push(path);
    await removed;
    return openapi(slow.origin, { "/send": { post: operation("send") } });
  });
  const agent = await connect([], { config: `[api.slow]\nspec = "${slow.origin}/openapi"` });
  const waiting = agent.error("r.slow.send()");
  write(agent.home, { "runcell.toml": "" });
  await eventually(async () => !(await agent.value("Object.keys(r)")).includes("slow"));
  resolve();
  like([await waiting, calls], [{ code: "RUN_UNKNOWN_MEMBER" }, []]);
});
