// What an agent may do, and what it may never see.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { cli, connect, execute, binary, folder, like } from "./support/runcell.mjs";
import { body, httpServer, openapi, operation, parameter } from "./support/servers.mjs";

const TOKEN = 'MARKER/+"token=value';
const elsewhere = await httpServer();
let grants = 0;
const api = await httpServer(({ path, headers, send, body: form }) => {
  const token = headers.authorization?.replace("Bearer ", "") ?? "";
  const routes = {
    "/echo": () => [
      token,
      JSON.stringify({ token }),
      encodeURIComponent(token),
      btoa(`user:${token}`),
    ],
    "/deny": () => send(403, { token }, { "x-token": token }),
    "/away": () => send(302, "", { location: `${elsewhere.origin}/landed` }),
    "/pages": () => send(200, [1], { link: `<${elsewhere.origin}/2>; rel="next"` }),
    "/spec": () => openapi(elsewhere.origin, paths),
    "/token": () =>
      form.includes("client_credentials") && token === `Basic ${btoa("me:client-MARKER")}`
        ? { access_token: `access-MARKER-${++grants}`, expires_in: 600 }
        : send(400, {}),
    "/oauth": () => (token === "access-MARKER-2" ? '"in"' : send(401, {})),
  };
  return routes[path]?.();
});
const paths = {
  ...Object.fromEntries(
    ["echo", "deny", "away", "pages", "oauth"].map((name) => [
      `/${name}`,
      { get: operation(name) },
    ]),
  ),
  "/things": {
    get: operation("things/list", [
      parameter("Authorization", "header"),
      parameter("key", "query"),
      parameter("more", "query", { type: "object" }),
    ]),
    post: operation("things/create", [], body({})),
    delete: operation("things/delete"),
  },
  "/render": { post: operation("render") },
  "/keys": { get: operation("keys", [parameter("name", "query")]) },
};
const securitySchemes = {
  inQuery: { type: "apiKey", in: "query", name: "key" },
  inHeader: { type: "apiKey", in: "header", name: "X-Key" },
  client: { type: "oauth2", flows: { clientCredentials: { tokenUrl: "/token", scopes: {} } } },
};
const spec = `${folder({ "a.json": openapi(api.origin, paths, { components: { securitySchemes } }) })}/a.json`;
const source = (settings = "") => `[api.a]\nspec = '${spec}'\n${settings}\n`;
const bearer = 'headers = { Authorization = "Bearer ${TOKEN}" }';
const open = (config, args = []) => connect(args, { config, env: { TOKEN } });

async function refused(server, code, expected) {
  const before = api.requests.length;
  const failure = await server.error(code);
  like(failure, expected);
  assert.equal(api.requests.length, before);
  return failure;
}

test("by default a source only reads, and its writes are hidden", async () => {
  const server = await open(source());
  await refused(server, "r.a.things.create({})", {
    code: "WRITE_NOT_ALLOWED",
    message: /--allow-writes/,
  });
  assert.deepEqual(await server.value("Object.keys(r.a.things)"), ["list"]);
  like(await server.call("docs", {}), {
    text: /3 operations that write are hidden.*--allow-writes/,
  });
  like(await server.call("docs", { search: "things" }), { matches: ["a.things.list"] });
  assert.doesNotMatch((await cli(["types", "--api", `a=${spec}`])).stdout, /render/);
});

test("writes need the flag or the setting, --read-only wins, and deleting needs confirm", async () => {
  for (const server of [
    await open(source("writes = true")),
    await open(source(), ["--allow-writes"]),
  ]) {
    like(await server.value("r.a.things.create({ body: 1 })"), { method: "POST" });
    await refused(server, "r.a.things.delete({})", { code: "CONFIRM_REQUIRED" });
    await refused(server, "r.a.things.delete({}, { confirm: 'yes' })", {
      code: "INVALID_ARGUMENT",
    });
    like(await server.value("r.a.things.delete({}, { confirm: true })"), { method: "DELETE" });
  }
  await refused(
    await open(source("writes = true"), ["--allow-writes", "--read-only"]),
    "r.a.things.create({})",
    { code: "WRITE_NOT_ALLOWED" },
  );
});

test("the policy marks reads, denies, and keeps secrets for a person", async () => {
  const server = await open(
    `${source()}[policy]\nread = ["a.render", "a.things.delete"]\ndeny = ["*.things.l*"]\nsecret = ["a.keys"]`,
  );
  like(await server.value("r.a.render()"), { method: "POST" });
  await refused(server, "r.a.things.delete()", { code: "WRITE_NOT_ALLOWED" });
  await refused(server, 'r.a["things/list"]()', { code: "POLICY_DENIED" });
  const { next_actions } = await refused(server, "r.a.keys({ name: `it's $(x)` })", {
    code: "SECRET_REQUIRES_CLI",
  });
  const command = next_actions[0].command.replace(/^runcell/, '"$0"');
  like(
    (await execute("sh", ["-c", command, binary], { env: { RUNCELL_HOME: server.home } })).json,
    { url: "/keys?name=it%27s%20%24%28x%29" },
  );
});

test("a glob that matches nothing is an error, and fails closed", async () => {
  const config = `${source()}[policy]\ndeny = ["a.things.lst"]`;
  like(await cli(["docs"], { home: folder({ "runcell.toml": config }) }), {
    status: 2,
    stderr: /deny: `a\.things\.lst` matches no operation. Did you mean `a\.things\.list`/,
  });
  await refused(await open(config), "r.a.things.list()", { code: "INVALID_CONFIG" });
});

test("an echoed credential is redacted in every form, and the marker cannot be written back", async () => {
  const server = await open(source(`${bearer}\nwrites = true`));
  like(await server.value("r.a.echo()"), [
    "[runcell:redacted]",
    '{"token":"[runcell:redacted]"}',
    "[runcell:redacted]",
    /^dXNlcj.{0,2}\[runcell:redacted\].{0,3}$/,
  ]);
  assert.equal(api.requests.at(-1).headers.authorization, `Bearer ${TOKEN}`);
  like(await server.error("r.a.deny()"), {
    message: /redacted/,
    body: { token: "[runcell:redacted]" },
  });
  const [marker] = await server.value("r.a.echo()");
  await refused(server, `r.a.things.create({ body: { deep: ["${marker}"] } })`, {
    code: "INVALID_ARGUMENT",
    field: "body",
  });
  const audit = readFileSync(`${server.home}/audit.jsonl`, "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  like(audit[1], { at: /Z$/, principal: "local", operation: "a.deny", outcome: "HTTP_403" });
});

test("a snippet cannot replace a credential", async () => {
  const server = await open(source(`${bearer}\nquery = { key = "\${TOKEN}" }`));
  await refused(server, "r.a.things.list({ Authorization: 'mine' })", { field: "Authorization" });
  await refused(server, "r.a.things.list({ key: 'mine' })", { field: "key" });
  await server.value("r.a.things.list({ more: { key: 'mine', other: 1 } })");
  assert.deepEqual(
    [...new URL(api.requests.at(-1).url, api.origin).searchParams],
    [
      ["other", "1"],
      ["key", TOKEN],
    ],
  );
});

test("credentials never follow a redirect, a link or a fetched document to another origin", async () => {
  const server = await open(
    `${source(bearer)}[api.fetched]\nspec = "${api.origin}/spec"\n${bearer}`,
  );
  like(await server.error("r.a.away()"), { code: "HTTP_302", message: /redirect_hosts/ });
  like(await server.error("Array.fromAsync(r.paginate(r.a.pages))"), {
    message: /not the source's origin/,
  });
  assert.equal(elsewhere.requests.length, 0);
  await server.value("r.fetched.echo()");
  await (await open(source(`${bearer}\nredirect_hosts = ["127.0.0.1"]`))).value("r.a.away()");
  like(elsewhere.requests, [
    { url: "/echo", headers: { authorization: undefined } },
    { url: "/landed", headers: { authorization: undefined } },
  ]);
  await (
    await open(
      `[api.fetched]\nspec = "${api.origin}/spec"\nbase_url = "${elsewhere.origin}"\n${bearer}`,
    )
  ).value("r.fetched.echo()");
  like(elsewhere.requests[2], { headers: { authorization: `Bearer ${TOKEN}` } });
});

test("each security scheme places its credential", async () => {
  const rows = [
    [
      '{ token = "plain-token" }',
      { url: "/keys?key=plain-token", headers: { authorization: undefined } },
    ],
    [
      '{ token = "plain-token", scheme = "inHeader" }',
      { url: "/keys", headers: { "x-key": "plain-token" } },
    ],
    [
      '{ username = "me", password = "plain-token" }',
      { headers: { authorization: `Basic ${btoa("me:plain-token")}` } },
    ],
  ];
  for (const [auth, expected] of rows) {
    const echoed = await (await open(source(`auth = ${auth}`))).value("r.a.keys()");
    like(api.requests.at(-1), expected);
    assert.doesNotMatch(
      JSON.stringify(echoed),
      new RegExp(`plain-token|${btoa("me:plain-token")}`),
    );
  }
});

test("an OAuth token is fetched once, and again when it is refused", async () => {
  const server = await open(source('auth = { client_id = "me", client_secret = "client-MARKER" }'));
  like(await server.value("Promise.all([r.a.echo(), r.a.echo()])"), [
    { 0: "[runcell:redacted]" },
    { 0: "[runcell:redacted]" },
  ]);
  assert.deepEqual([grants, await server.value("r.a.oauth()"), grants], [1, "in", 2]);
});

test("a bad config names the cause and the place, and not the credential", async () => {
  const rows = [
    ["[api.a]\nspec = 'x'\nheader = {}", /line 3: api\.a\.header: unknown field `header`/],
    [
      '[api.a]\nspec = "x"\n\nheaders = { A = "${NOT_SET}" }',
      /line 4: the environment variable NOT_SET is not set/,
    ],
    ['[api.a]\nspec = "x"\nheaders = "Bearer hunter2hunter2"', /^(?!.*hunter2).*line 3/s],
    ["[limits]\nmemory_mb = 0", /line 2.*from 16 to 4096/],
    ["[limits", /line 1/],
    ["[api.results]\nspec = 'x'", /`results` is taken/],
    ["[mcp.m]\nargs = []", /\[mcp\.m\]: give either `command` or `url`/],
    ["[policy]\ndeny = ['nowhere.*']", /matches no operation/],
  ];
  for (const [config, stderr] of rows)
    like(await cli(["mcp"], { home: folder({ "runcell.toml": config }) }), { status: 2, stderr });
  like(await cli(["run", "-e", "1"], { cwd: folder({ "runcell.toml": "[not read" }) }), {
    status: 0,
  });
});
