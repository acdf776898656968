// Starts the real binary, as a command or as an MCP server behind the official client.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import {
  cpSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

export const root = resolve(import.meta.dirname, "../..");
export const binary = resolve(process.env.RUNCELL_BIN ?? build());

/** Builds today's code, so that nothing runs against an old binary. A benchmark gets a release build. */
function build() {
  const isBenchmark = dirname(process.argv[1]) === join(root, "benches");
  const profile = isBenchmark ? ["--release"] : [];
  const messages = execFileSync(
    "cargo",
    ["build", "--locked", "--quiet", "--message-format=json-render-diagnostics", ...profile],
    { cwd: root, encoding: "utf8", maxBuffer: Infinity },
  );
  const artifacts = messages
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  return artifacts.findLast(({ executable }) => executable).executable;
}

const cleanups = [];
/** Runs `cleanup` when the file's tests are over, the latest first. */
export const atEnd = (cleanup) => cleanups.push(cleanup);
after(async () => {
  const failures = [];
  for (const cleanup of cleanups.reverse())
    await Promise.resolve()
      .then(cleanup)
      .catch((error) => failures.push(error));
  assert.ifError(failures[0]);
});

/** A new folder with these files in it. An object is written as JSON. */
export function folder(files = {}) {
  const path = realpathSync(mkdtempSync(join(tmpdir(), "runcell test é-")));
  atEnd(() => rmSync(path, { recursive: true, force: true }));
  return write(path, files);
}

export function write(path, files) {
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(path, name)), { recursive: true });
    writeFileSync(
      join(path, name),
      typeof content === "string" || content instanceof Uint8Array
        ? content
        : JSON.stringify(content),
    );
  }
  return path;
}

/** A copy of the example app. */
export function notes() {
  const path = folder();
  cpSync(join(root, "examples/notes"), path, {
    recursive: true,
    filter: (file) => !file.endsWith(".run402"),
  });
  return path;
}

/** Every credential and secret in the tests holds this word. Nothing that runcell prints or stores may. */
export function assertNoMarker(text, where) {
  const at = text.indexOf("MARKER");
  assert.equal(at, -1, `${where} leaks: ${text.slice(Math.max(0, at - 100), at + 100)}`);
}

const homes = new Set();
function environment(home, env) {
  if (!homes.has(home)) {
    homes.add(home);
    atEnd(() => {
      const files = readdirSync(home, { recursive: true, withFileTypes: true }).filter(
        (file) => file.isFile() && file.name !== "runcell.toml",
      );
      for (const { parentPath, name } of files)
        assertNoMarker(readFileSync(join(parentPath, name)), name);
    });
  }
  return { PATH: process.env.PATH, HOME: process.env.HOME, RUNCELL_HOME: home, ...env };
}

/** Runs any program to its end. */
export async function execute(program, args, { input = "", ...options } = {}) {
  const child = spawn(program, args, options);
  const [out, err] = [[], []];
  child.stdout.on("data", (chunk) => out.push(chunk));
  child.stderr.on("data", (chunk) => err.push(chunk));
  child.stdin.on("error", () => {}).end(input);
  const [status] = await once(child, "close");
  const [stdout, stderr] = [out, err].map((chunks) => Buffer.concat(chunks).toString());
  return Object.defineProperty({ status, stdout, stderr }, "json", {
    get: () => JSON.parse(stdout),
  });
}

export async function cli(args, { home = folder(), env, ...options } = {}) {
  const result = await execute(binary, args, { env: environment(home, env), ...options });
  assertNoMarker(result.stdout + result.stderr, args[0]);
  return result;
}

/** Starts runcell and leaves it running until the end. */
export function start(args, { home = folder(), env, ...options } = {}) {
  const child = spawn(binary, args, { env: environment(home, env), ...options });
  child.log = "";
  child.stderr.on("data", (chunk) => (child.log += chunk));
  child.exited = once(child, "exit");
  atEnd(() => assertNoMarker(child.log, "the log"));
  atEnd(() => (child.kill("SIGKILL"), child.exited));
  return child;
}

/** Adds shorthands to a connected client. It checks each result against the tool's output schema. */
export async function wrap(client) {
  const { tools } = await client.listTools();
  const call = async (name, args, options) => {
    const result = await client.callTool({ name, arguments: args }, undefined, {
      timeout: 120_000,
      ...options,
    });
    assertNoMarker(result.content[0].text, name);
    const isMarkdown = name === "docs" && !result.isError;
    if (isMarkdown) assert.ok(result.content[0].text.startsWith(result.structuredContent.text));
    else assert.deepEqual(JSON.parse(result.content[0].text), result.structuredContent);
    assert.equal(Boolean(result.isError), "error" in result.structuredContent);
    if (result.isError)
      assert.ok(result.structuredContent.error.next_actions.length > 0, result.content[0].text);
    return result.structuredContent;
  };
  const run = (code, timeout_seconds = 30) => call("run", { code, timeout_seconds });
  return {
    client,
    tools,
    call,
    run,
    async value(code) {
      const result = await run(code);
      assert.equal(result.status, "ok", JSON.stringify(result.error));
      return result.value;
    },
    async error(code) {
      const result = await run(code);
      assert.equal(result.status, "error", `it returned ${JSON.stringify(result.value)}`);
      return result.error;
    },
  };
}

/** Connects to `runcell mcp`, whose memory is capped so that a broken limit cannot take the machine. */
export async function connect(
  args = [],
  { home = folder(), config, env, cwd = folder(), capabilities, prepare, program = [binary] } = {},
) {
  if (config) write(home, { "runcell.toml": config });
  const transport = new StdioClientTransport({
    command: "sh",
    args: ["-c", 'ulimit -d 3000000; exec "$0" "$@"', ...program, "mcp", ...args],
    env: environment(home, env),
    cwd,
    stderr: "pipe",
  });
  let log = "";
  transport.stderr.on("data", (chunk) => (log += chunk));
  const client = new Client({ name: "tests", version: "1" }, { capabilities });
  prepare?.(client);
  await client.connect(transport);
  atEnd(() => assertNoMarker(log, "the log"));
  atEnd(() => client.close());
  return { ...(await wrap(client)), pid: transport.pid, home, cwd, log: () => log };
}

/** As `map`, with each step awaited before the next. */
export async function inTurn(items, step) {
  const results = [];
  for (const item of items) results.push(await step(item));
  return results;
}

/** Waits until `check` returns something truthy, and returns that. */
export async function eventually(check, seconds = 20) {
  for (const end = Date.now() + seconds * 1000; ; await sleep(20)) {
    try {
      const result = await check();
      assert.ok(result, `never became true: ${check}`);
      return result;
    } catch (error) {
      if (Date.now() > end) throw error;
    }
  }
}

export function processInfo(pid) {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
    const [, name, state, parent] = stat.match(/\((.*)\) (.) (\d+)/);
    const children = readdirSync(`/proc/${pid}/task`).flatMap((task) =>
      readFileSync(`/proc/${pid}/task/${task}/children`, "utf8")
        .split(" ")
        .filter(Boolean)
        .map(Number),
    );
    return { pid, name, state, parent: Number(parent), children };
  } catch {
    return { pid, state: "gone", children: [] };
  }
}

export const isAlive = (pid) => !["gone", "Z"].includes(processInfo(pid).state);
export const descendants = (pid) =>
  processInfo(pid).children.flatMap((child) => [processInfo(child), ...descendants(child)]);
export const cellsOf = (pid) => descendants(pid).filter(({ name }) => name === "runcell-cell");
export const megabytes = (pid, field = "VmRSS") =>
  Number(readFileSync(`/proc/${pid}/status`, "utf8").match(new RegExp(`${field}:\\s+(\\d+)`))[1]) /
  1024;

/** Asserts that `actual` has what `expected` has. A regular expression or a function stands for a kind of value. */
export function like(actual, expected, path = "") {
  const message = () =>
    `at "${path}": ${JSON.stringify(actual)?.slice(0, 600)} is not like ${expected}`;
  if (expected instanceof RegExp)
    return assert.ok(typeof actual === "string" && expected.test(actual), message());
  if (typeof expected === "function") return assert.ok(expected(actual), message());
  if (expected === null || typeof expected !== "object")
    return assert.equal(actual, expected, message());
  assert.ok(actual !== null && typeof actual === "object", message());
  if (Array.isArray(expected)) assert.equal(actual.length, expected.length, message());
  for (const [key, part] of Object.entries(expected)) {
    assert.ok(
      part === undefined || key in actual,
      `at "${path}": no ${key} in ${JSON.stringify(actual).slice(0, 900)}`,
    );
    like(actual[key], part, `${path}.${key}`);
  }
}

/** A generator with a fixed seed. */
export function seeded(seed) {
  const next = () => (seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0) / 2 ** 32;
  const below = (count) => Math.floor(next() * count);
  return { below, chance: (odds) => next() < odds, pick: (items) => items[below(items.length)] };
}
