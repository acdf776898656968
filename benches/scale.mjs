// Each feature through each interface, at a usual size and at ten times that. A ratio over 10 is a fault.
import assert from "node:assert/strict";
import { test } from "node:test";
import { cli, folder } from "../tests/support/runcell.mjs";
import { httpServer, openapi, operation, parameter } from "../tests/support/servers.mjs";
import { serve } from "../tests/support/team.mjs";
import { medians, overHttp, overStdio, row } from "./support.mjs";

const replies = new Map();
const rows = (bytes) =>
  JSON.stringify(Array.from({ length: bytes / 1000 }, (_, id) => ({ id, text: "x".repeat(980) })));
const api = await httpServer(({ query, send }) => {
  const bytes = Number(query.get("bytes"));
  send(200, replies.get(bytes) ?? replies.set(bytes, Buffer.from(rows(bytes))).get(bytes));
});
const document = openapi(api.origin, {
  "/": { get: operation("rows", [parameter("bytes", "query")]) },
});

async function interfaces(sources = 1) {
  const config = Array.from({ length: sources }, (_, at) => `[api.s${at}]\nspec = "api.json"`).join(
    "\n",
  );
  const home = folder({ "api.json": document, "runcell.toml": config, "app/index.html": "1" });
  const server = await serve({ home });
  const agents = [
    await overStdio([], { home, cwd: `${home}/app` }),
    overHttp(server.port, (await server.token("admin", "local")).token),
  ];
  const command = async (words, input) =>
    assert.equal((await cli(words, { home, input, cwd: `${home}/app` })).status, 0);
  return {
    agents,
    command,
    time: (tool, args, words, input) =>
      medians(7, [
        ...agents.map((agent) => () => agent.call(tool, args)),
        () => command(words, input),
      ]),
  };
}

const compare = (name, [small, large]) =>
  row(name, ...large, ...large.map((time, at) => `${(time / small[at]).toFixed(1)}x`));
const run = ({ time }, code) =>
  time("run", { code, timeout_seconds: 60 }, ["run", "-", "--json"], code);

test("scale", async () => {
  const one = await interfaces();
  row("ms at the large size, and growth", "stdio", "HTTP", "CLI", "stdio", "HTTP", "CLI");
  for (const [name, code] of Object.entries({
    "a 64 KB snippet": (times) =>
      "{ const a: number[] = [1, 2].map((x) => x * 2); }\n".repeat(128 * times),
    "a 4 MB value": (times) =>
      `Array.from({ length: ${3200 * times} }, (_, id) => ({ id, text: "x".repeat(100) }))`,
    "1,000 parallel calls": (times) =>
      `(await Promise.all(Array.from({ length: ${100 * times} }, () => r.s0.rows({ bytes: 0 })))).length`,
    "a 20 MB reply": (times) => `(await r.s0.rows({ bytes: ${2e6 * times} })).length`,
  })) {
    compare(name, [await run(one, code(1)), await run(one, code(10))]);
  }
  const search = async (sources) =>
    (await interfaces(sources)).time("docs", { search: "rows" }, ["docs", "--search", "rows"]);
  compare("docs, 50 sources", [await search(5), await search(50)]);

  const { project } = await one.agents[0].call("up", { yes: true });
  const spec = (text) => ({ site: { patch: { put: { "a.txt": text } } } });
  const releases = async (from, to) => {
    for (let at = from; at < to; at++)
      await one.agents[0].call("deploy", { project_id: project.id, ...spec(`${at}`) });
    return [
      await medians(7, [
        ...one.agents.map(
          (agent) => () =>
            agent.call("deploy", { project_id: project.id, ...spec(`${Math.random()}`) }),
        ),
        () => one.command(["deploy", "-"], JSON.stringify(spec(`${Math.random()}`))),
      ]),
      await run(one, `r.projects.summary("${project.id}")`),
    ];
  };
  const [few, many] = [await releases(0, 100), await releases(100, 1000)];
  ["deploy", "summary"].forEach((name, at) =>
    compare(`${name}, after 1,000 releases`, [few[at], many[at]]),
  );
  row("a trivial run", ...(await run(one, "1")));
  row("sql", ...(await run(one, `r.projects.sql("${project.id}", "SELECT 1")`)));
  for (const tool of ["status", "whoami", "doctor"])
    row(tool, ...(await one.time(tool, {}, [tool])));
  const [stdio, command] = await medians(7, [
    () => one.agents[0].call("up", { yes: true }),
    () => one.command(["up", "-y"]),
  ]);
  row("up, with nothing to do", stdio, "", command);
});
