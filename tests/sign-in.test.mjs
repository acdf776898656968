// Signing in to sources, and to `serve`, against OAuth servers that others wrote.
import assert from "node:assert/strict";
import { join } from "node:path";
import { describe, test } from "node:test";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { browse, finishConnect } from "./support/browser.mjs";
import { guarded, identityProvider } from "./support/oauth.mjs";
import {
  binary,
  cli,
  connect,
  eventually,
  execute,
  folder,
  like,
  root,
  start,
  write,
} from "./support/runcell.mjs";
import { daemon, freePort, httpServer, openapi, operation, tool } from "./support/servers.mjs";
import { postgres, request, serve } from "./support/team.mjs";

const signIn = (name, options, visit, ...flags) =>
  finishConnect(start(["connect", name, "--no-browser", ...flags], options), visit);
const as = (login) => async (url) => void (await browse(url, { login }));
const needsSignIn = (error) =>
  like([error.code, error.next_actions[0].command], ["SOURCE_NEEDS_SIGN_IN", /^runcell connect/]);

test("the SDK's example server is added, signed in to, called and signed out of", async () => {
  const env = { MCP_PORT: await freePort(), MCP_AUTH_PORT: await freePort() };
  const example =
    "node_modules/@modelcontextprotocol/sdk/dist/esm/examples/server/simpleStreamableHttp.js";
  daemon(process.execPath, [join(root, example), "--oauth", "--oauth-strict"], { env });
  const url = `http://localhost:${env.MCP_PORT}/mcp`;
  await eventually(() => fetch(url));
  const agent = await connect();
  const { home } = agent;
  like(await cli(["add", "demo", url, "--writes"], { home }), { stdout: /runcell connect demo/ });
  const greet = "r.demo.greet({ name: 'Ada' }, { confirm: true })";
  await eventually(async () => (await agent.error(greet)).code === "SOURCE_NEEDS_SIGN_IN");
  like(await signIn("demo", { home }), { status: 0 });
  assert.equal(await agent.value(greet), "Hello, Ada!");
  like(await cli(["disconnect", "demo"], { home }), { stdout: /Signed out/ });
  needsSignIn(await agent.error(greet));
});

test("the conformance suite's scenarios for a client", async () => {
  const command = `${process.execPath} ${join(root, "tests/support/conformance-client.mjs")}`;
  const conformance = join(root, "node_modules/.bin/conformance");
  for (const choice of [
    ["--suite", "auth"],
    ["--suite", "backcompat"],
    ["--scenario", "auth/resource-mismatch"],
  ]) {
    const options = { cwd: folder(), env: { ...process.env, RUNCELL_BIN: binary } };
    const { status, stdout, stderr } = await execute(
      tool("node"),
      [conformance, "client", "--command", command, ...choice],
      options,
    );
    assert.equal(status, 0, (stdout + stderr).slice(-3000));
  }
});

for (const [store, prepare] of Object.entries({ embedded: () => ({}), PostgreSQL: postgres })) {
  test(`processes share a refresh token that works once, ${store}`, async () => {
    const oauth = await identityProvider({ life: 2 });
    const { config } = await guarded(oauth);
    const options = { home: folder({ "runcell.toml": config }), env: (await prepare()).env };
    const agents = await Promise.all([0, 1, 2].map(() => connect([], options)));
    like(await signIn("s", options, as("ada")), { status: 0 });
    const many = "Promise.all([1, 2, 3, 4].map(() => r.s.me()))";
    while (oauth.refreshes < 2) {
      const all = await Promise.all(agents.map((agent) => agent.value(many)));
      for (const me of all.flat())
        assert.deepEqual(me, { name: "ada", session: "ada", echo: "[runcell:redacted]" });
    }
    for (const secret of oauth.secrets)
      like(await execute("grep", ["-rqF", "--", secret, options.home]), { status: 1 });

    const { grantId } = await oauth.provider.RefreshToken.find(oauth.secrets.at(-1), {
      ignoreExpiration: true,
    });
    await Promise.all(
      ["AccessToken", "RefreshToken"].map((kind) => oauth.provider[kind].revokeByGrantId(grantId)),
    );
    like(await agents[0].error("r.s.me()"), { code: "SOURCE_NEEDS_SIGN_IN", message: /revoked/ });
    like(await signIn("s", options, as("bob")), { status: 0 });
    like(await agents[1].value("r.s.me()"), { name: "bob", session: "bob" });
  });
}

describe("one provider", async () => {
  const oauth = await identityProvider();
  const source = await guarded(oauth);

  test("a refusal or a forged state stores nothing, and a pasted address signs in", async () => {
    const options = { home: folder({ "runcell.toml": source.config }) };
    const port = ["--port", `${await freePort()}`];
    const back = (url) => browse(url, { login: "ada", stop: `http://127.0.0.1:${port[1]}` });
    for (const [alter, stderr] of [
      [(address) => address.replace(/state=[^&]*/, "state=forged"), /`state`/],
      [
        (address) => address.replace(/code=[^&]*/, "error=access_denied"),
        /refused \(access_denied/,
      ],
      [(address) => address.replace(/iss=[^&]*/, "iss=https://other.example"), /issuer/],
    ]) {
      like(await signIn("s", options, async (url) => alter(await back(url)), ...port), {
        status: (status) => status > 0,
        stderr,
      });
      like((await cli(["disconnect", "s", "--json"], options)).json, { changed: false });
    }
    like(await signIn("s", options, back, ...port), { status: 0 });
    const { registrations } = oauth;
    like(await signIn("s", options, back, ...port), { status: 0 });
    assert.equal(oauth.registrations, registrations);
    like((await cli(["call", "s.me", "--json"], options)).json, { name: "ada" });

    const other = await httpServer(({ send }) => send(401));
    write(options.home, { "runcell.toml": `[mcp.s]\nurl = "${other.origin}/mcp"` });
    needsSignIn((await cli(["call", "s.me", "--json"], options)).json.error);
    like((await cli(["connect", "s", "--json"], options)).json, {
      error: { code: "SIGN_IN_FAILED" },
    });
    assert.ok(other.requests.every(({ headers }) => !headers.authorization));
  });

  test("an API signs in by its document's scheme, and GraphQL by the config's URLs", async () => {
    const [authorizationUrl, tokenUrl] = ["auth", "token"].map((path) => `${oauth.issuer}/${path}`);
    const document = openapi(
      source.origin,
      { "/me": { get: operation("me") } },
      {
        security: [{ oauth: ["openid"] }],
        components: {
          securitySchemes: {
            oauth: { type: "oauth2", flows: { authorizationCode: { authorizationUrl, tokenUrl } } },
          },
        },
      },
    );
    const client = 'client_id = "app", client_secret = "client-MARKER-secret"';
    const home = folder({
      "api.json": JSON.stringify(document),
      "g.graphql": "type Query { me: Me } type Me { name: String }",
      "runcell.toml": `[api.a]\nspec = "api.json"\nauth = { ${client} }
        [graphql.g]\nurl = "${source.origin}/graphql"\nschema = "g.graphql"
        auth = { ${client}, scopes = ["openid"], authorization_url = "${authorizationUrl}", token_url = "${tokenUrl}" }`,
    });
    const agent = await connect([], { home });
    for (const name of ["a", "g"]) {
      needsSignIn(await agent.error(`r.${name}.me()`));
      like(await signIn(name, { home }, as(name)), { status: 0 });
      like(await agent.value(`r.${name}.me()`), { name, echo: "[runcell:redacted]" });
    }
  });

  test("a client that can open a URL is offered the sign-in", async () => {
    const prepare = (client) =>
      client.setRequestHandler(ElicitRequestSchema, async ({ params }) => {
        await browse(params.url, { login: "ada" });
        return { action: "accept" };
      });
    const agent = await connect([], {
      config: source.config,
      capabilities: { elicitation: { url: {} } },
      prepare,
    });
    needsSignIn(await agent.error("r.s.me()"));
    like(await agent.value("r.s.me()"), { name: "ada" });
  });

  test("each member has their own account, unless an admin has connected one for all", async () => {
    const shared = source.config.replace("mcp.s", "mcp.all") + 'credentials = "shared"';
    const server = await serve({ config: source.config + shared });
    const member = async (role) => {
      const { token } = await server.token(role, "acme");
      const connectAs = (name, login) =>
        signIn(name, { env: { RUNCELL_TOKEN: token } }, as(login), "--server", server.origin);
      return { ...(await server.connect(token)), connectAs };
    };
    const [ada, bob] = [await member("admin"), await member("read-only")];
    like(await ada.connectAs("s", "ada"), { status: 0 });
    like(await ada.value("r.s.me()"), { name: "ada" });
    like(await bob.error("r.s.me()"), {
      code: "SOURCE_NEEDS_SIGN_IN",
      message: /connect s --server/,
    });
    like(await bob.connectAs("s", "bob"), { status: 0 });
    const isLearned = async (who, topic) =>
      /observed/.test((await who.call("docs", { topic })).text);
    assert.deepEqual([await isLearned(ada, "s.me"), await isLearned(bob, "s.me")], [true, false]);
    like(await Promise.all([ada, bob].map((one) => one.value("r.s.me()"))), [
      { name: "ada" },
      { name: "bob" },
    ]);
    like(await bob.error("r.s.onlyada()"), { code: "RUN_UNKNOWN_MEMBER" });
    like(await bob.error("r.runcell.signOut('s')"), { code: /RUN_/ });

    like(await bob.connectAs("all", "bob"), { stderr: /only an admin/ });
    like(await ada.connectAs("all", "robot"), { status: 0 });
    like(await bob.value("r.all.me()"), { name: "robot" });
    assert.ok(await isLearned(ada, "all.me"));
  });
});

test("the official client signs a person in to `serve`", async () => {
  const oauth = await identityProvider({ format: "jwt" });
  const rule = (value, role) =>
    `{ claim = "groups", value = "${value}", org = "acme", role = "${role}" }`;
  const config = `[server.oidc]\nissuer = "${oauth.issuer}"\nscopes = ["use"]\nrules = [${rule("b*", "read-only")}, ${rule("owners", "admin")}]`;
  const [server, other] = [await serve({ config }), await serve({ config })];
  const tokenOf = async (login) => {
    const kept = {};
    const redirectUrl = "http://127.0.0.1:9/callback";
    const authProvider = {
      redirectUrl,
      clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
      clientInformation: () => kept.client,
      saveClientInformation: (client) => (kept.client = client),
      tokens: () => kept.tokens,
      saveTokens: (tokens) => (kept.tokens = tokens),
      codeVerifier: () => kept.verifier,
      saveCodeVerifier: (verifier) => (kept.verifier = verifier),
      redirectToAuthorization: (url) => (kept.url = url.href),
    };
    const transport = new StreamableHTTPClientTransport(new URL("/mcp", server.origin), {
      authProvider,
    });
    await assert.rejects(
      new Client({ name: "tests", version: "1" }).connect(transport),
      UnauthorizedError,
    );
    const address = new URL(await browse(kept.url, { login, stop: redirectUrl }));
    await transport.finishAuth(address.searchParams.get("code"));
    return kept.tokens.access_token;
  };
  const [ada, bob] = [await tokenOf("ada"), await tokenOf("bob")];
  const provision = "r.projects.provision({ name: 'shop' })";
  like(await (await server.connect(ada)).value(provision), { name: "shop" });
  const reader = await server.connect(bob);
  like(await reader.value("r.orgs.whoami()"), {
    memberships: [{ org_id: "acme", role: "read-only" }],
  });
  like(await reader.error(provision), { code: "WRITE_NOT_ALLOWED" });

  const stranger = await tokenOf("eve");
  oauth.life = 1;
  const brief = await tokenOf("ada");
  const [head, , signature] = bob.split(".");
  const unsigned = `${Buffer.from('{"alg":"none"}').toString("base64url")}.${ada.split(".")[1]}.`;
  const answer = ({ origin }, token) =>
    request(`${origin}/oapi/v3`, { headers: { authorization: `Bearer ${token}` } });
  like(await answer(server, stranger), { status: 403 });
  like(await answer(other, ada), { status: 401, text: /another audience/ });
  like(await answer(server, [head, ada.split(".")[1], signature].join(".")), {
    status: 401,
    text: /not signed/,
  });
  like(await answer(server, unsigned), { status: 401 });
  await eventually(async () => /has expired/.test((await answer(server, brief)).text));
});
