// The support code searches every test's results, logs and stored files. This plants each kind of credential at once.
import assert from "node:assert/strict";
import { closeSync, openSync, readFileSync, readSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import {
  assertNoMarker,
  cli,
  connect,
  descendants,
  eventually,
  execute,
  folder,
  like,
  root,
} from "./support/runcell.mjs";
import { httpServer, openapi, operation } from "./support/servers.mjs";
import { serve } from "./support/team.mjs";

function memoryOf(pid) {
  const file = openSync(`/proc/${pid}/mem`);
  const writable = [...readFileSync(`/proc/${pid}/maps`, "utf8").matchAll(/^(\w+)-(\w+) rw/gm)];
  const parts = writable.map(([, ...range]) => {
    const [start, end] = range.map((address) => BigInt(`0x${address}`));
    const part = Buffer.alloc(Number(end - start));
    readSync(file, part, 0, part.length, start);
    return part;
  });
  closeSync(file);
  return Buffer.concat(parts);
}

test("no credential reaches a result, a log, a ref, a file or a cell's memory", async () => {
  const api = await httpServer(({ path, headers, url, send }) => {
    if (path === "/token")
      return { access_token: "issued-MARKER-token", token_type: "bearer", expires_in: 60 };
    const echo = {
      headers,
      url,
      decoded: atob(headers.authorization?.match(/^Basic (.*)/)?.[1] ?? ""),
    };
    return path === "/fail" ? send(500, echo) : echo;
  });
  const schemes = {
    key: { type: "apiKey", in: "cookie", name: "k" },
    basic: { type: "http", scheme: "basic" },
    oauth: {
      type: "oauth2",
      flows: { clientCredentials: { tokenUrl: `${api.origin}/token`, scopes: {} } },
    },
  };
  const document = openapi(
    api.origin,
    { "/echo": { get: operation("echo") }, "/fail": { get: operation("fail") } },
    { components: { securitySchemes: schemes } },
  );
  const sources = {
    header: 'headers = { X-Key = "${HEADER}" }\nquery = { key = "${QUERY}" }',
    key: 'auth = { scheme = "key", token = "api-MARKER-key" }',
    basic: 'auth = { username = "ada", password = "basic-MARKER-password" }',
    oauth: 'auth = { client_id = "id", client_secret = "client-MARKER-secret" }',
  };
  const everything = JSON.stringify(join(root, "node_modules/.bin/mcp-server-everything"));
  const config = `${Object.entries(sources)
    .map(([name, line]) => `[api.${name}]\nspec = "api.json"\n${line}\n`)
    .join("")}
    [mcp.tools]\ncommand = ${everything}\nenv = { KEY = "\${CHILD}" }\n[up]\nsource_env = ["COPIED"]\n[approvals]\nwaive_function_changes = true`;
  const env = {
    RUNCELL_LOG: "debug",
    HEADER: "header-MARKER",
    QUERY: "query MARKER/",
    CHILD: "child-MARKER",
    COPIED: "copied-MARKER",
    UNUSED: "unused-MARKER",
  };
  const source =
    "export default () => { console.log(process.env); if (process.env.COPIED) return Response.json(process.env); throw new Error(process.env.OWN) }";
  const cwd = folder({
    "run402.json": {
      secrets: { COPIED: { source_env: "COPIED" } },
      release: { functions: { replace: { f: { source } } } },
    },
  });
  const agent = await connect(["--allow-writes"], {
    home: folder({ "api.json": document }),
    config,
    env,
    cwd,
  });

  like(await agent.call("up", { yes: true }), { status: "succeeded" });
  await cli(["secrets", "set", "TYPED"], { home: agent.home, cwd, env, input: "typed-MARKER" });
  like(
    await agent.run(
      "await r.project().secrets.set('OWN', { value: 'own-MARK' + 'ER' }); console.log('own-MARK' + 'ER')",
    ),
    { status: "ok", logs_ref: null },
  );
  const gather = `const seen = await Promise.all([
      ...${JSON.stringify(Object.keys(sources))}.flatMap((name) => [r[name].echo(), r[name].fail().catch((error) => [error.message, error.body])]),
      r.tools.getEnv(), r.project().functions.invoke("f"), r.status(), r.doctor()]);
    seen.push(await r.project().functions.logs(), await r.project().summary());
    console.log(seen);`;
  const { value_ref, logs_ref, status } = await agent.run(`${gather} seen`);
  assert.equal(status, "ok");
  assert.match(
    JSON.stringify([
      await agent.call("expand_result", { ref: value_ref }),
      await agent.call("expand_result", { ref: logs_ref }),
    ]),
    /redacted/,
  );
  assert.equal(
    await agent.value(
      `JSON.stringify(await r.results.get("${value_ref}")).includes("MARK" + "ER")`,
    ),
    false,
  );
  assert.equal(
    new Set(JSON.stringify(api.requests).match(/(header|query|api|issued)\W\w*MARKER/g)).size,
    4,
  );

  agent
    .run(`${gather} await r.key.echo({}); await new Promise((done) => setTimeout(done, 20000))`)
    .catch(() => {});
  const before = api.requests.length;
  await eventually(() => api.requests.length >= before + 9);

  const memories = await eventually(async () => {
    await sleep(200);
    const all = descendants(agent.pid)
      .filter(({ name }) => name?.startsWith("runcell-"))
      .map(({ pid }) => memoryOf(pid));
    return all.some((memory) => memory.includes("runcell:redacted")) && all;
  });
  // A function's cells are given its project's secrets, and no other.
  for (const memory of memories) {
    const text = memory.toString("latin1");
    const isFunctions = text.includes("process.env.COPIED");
    assertNoMarker(isFunctions ? text.replace(/(copied|typed|own)-MARKER/g, "") : text, "a cell");
  }
});

test("a server stores no token and no project key", async () => {
  const server = await serve({ env: { RUNCELL_LOG: "debug" } });
  const { token } = await server.token("admin", "acme");
  const { project_id } = await (await server.connect(token)).value("r.projects.provision()");
  const { service_key } = (
    await server.command([
      "call",
      "projects.keys",
      "--org",
      "acme",
      "--project",
      project_id,
      "--json",
    ])
  ).json;
  assert.match(service_key, /.{30}/);
  like(
    [
      await execute("grep", ["-rF", "-e", token, "-e", service_key, server.home]),
      server.child.log.includes(token),
    ],
    [{ status: 1 }, false],
  );
});
