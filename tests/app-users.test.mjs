// An app's users: signing in, the functions that know them, and a page that does both.
import assert from "node:assert/strict";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { decodeJwt, UnsecuredJWT } from "jose";
import {
  appServer,
  database,
  homeForPostgres,
  open,
  owned,
  PASSWORD,
  withPostgres,
} from "./support/apps.mjs";
import { chromium } from "./support/browser.mjs";
import { cli, connect, folder, inTurn, like, root } from "./support/runcell.mjs";
import { request } from "./support/team.mjs";

const packages = folder({ "package.json": { dependencies: { "@run402/functions": "4" } } });
const PACKAGE = "node_modules/@run402/functions";
cpSync(join(root, PACKAGE), join(packages, PACKAGE), { recursive: true });
const { server, agent, app } = await appServer({
  config: `[packages]\ndir = ${JSON.stringify(packages)}`,
});
const statuses = (replies) => replies.map((reply) => reply.status);

test("sign-up and sign-in take an address in any case, and say nothing of who has an account", async () => {
  const self = await app();
  const post = (path, email, password = PASSWORD) =>
    self.ask(`/auth/v1/${path}`, { body: { email, password } });
  const twice = await Promise.all([
    post("signup", "Ada@Example.com "),
    post("signup", "ada@example.com"),
  ]);
  assert.deepEqual(statuses(twice).sort(), [201, 409]);
  assert.equal(twice.find(({ status }) => status === 409).json.code, "USER_EXISTS");
  assert.deepEqual(
    statuses([await post("signup", "nobody"), await post("signup", "b@example.com", "short")]),
    [400, 400],
  );
  const { access_token, user } = (await post("token", "ADA@example.com")).json;
  const claims = decodeJwt(access_token);
  like(claims, {
    sub: user.id,
    role: "authenticated",
    email: "ada@example.com",
    exp: claims.iat + 3600,
  });
  assert.deepEqual((await self.ask("/auth/v1/user", { as: access_token })).json, user);
  const [wrong, unknown] = [
    await post("token", "ada@example.com", "wrong!"),
    await post("token", "bo@example.com"),
  ];
  assert.deepEqual([wrong.status, wrong.text], [401, unknown.text]);

  const [head, , signature] = access_token.split(".");
  const forged = new UnsecuredJWT({ ...claims, role: "service_role" }).encode();
  for (const as of [undefined, forged, `${head}.${forged.split(".")[1]}.${signature}`]) {
    like(await self.ask("/auth/v1/user", { as }), { status: 401 });
  }
  like(await self.value("p.users()"), { users: [user] });
  await self.value(`p.deleteUser("${user.id}", { confirm: true })`);
  assert.deepEqual(
    statuses([
      await post("token", user.email),
      await self.ask("/auth/v1/user", { as: access_token }),
    ]),
    [401, 401],
  );
});

test("a refresh token works once, in its own project, until its user signs out", async () => {
  const [self, other] = [await app(), await app()];
  const ada = await self.signUp("ada");
  const refresh = ({ refresh_token }, at = self) =>
    at.ask("/auth/v1/token?grant_type=refresh_token", { as: "stale", body: { refresh_token } });
  like(await refresh(ada, other), { status: 401 });
  const race = await Promise.all([1, 2, 3, 4].map(() => refresh(ada)));
  assert.deepEqual(statuses(race).sort(), [200, 401, 401, 401]);
  const next = race.find(({ status }) => status === 200).json;
  like(await self.ask("/auth/v1/logout", { method: "POST", as: next.access_token }), {
    status: 200,
  });
  like(await refresh(next), { status: 401 });
  const bo = await self.signUp("bo");
  await self.ask("/auth/v1/logout", { body: { refresh_token: bo.refresh_token } });
  like(await refresh(bo), { status: 401 });
});

test("guessing is slowed, for an account and for an address", async () => {
  const self = await app();
  await self.signUp("ada");
  const guess = (path, password) =>
    self.ask(`/auth/v1/${path}`, { body: { email: "ada@example.com", password } });
  const guesses = await Promise.all(Array.from({ length: 12 }, () => guess("token", "wrong!")));
  assert.deepEqual(statuses(guesses).sort(), [...Array(10).fill(401), 429, 429]);
  like(await guess("token", PASSWORD), { json: { code: "RATE_LIMITED" } });
  assert.equal((await inTurn(Array(90).fill(), () => guess("signup", "x"))).at(-1).status, 429);
});

test("what runcell lacks is refused by name", async () => {
  const self = await app();
  const paths = {
    "/auth/v1/oauth/google/start": /Google/,
    "/auth/v1/magic-link": /mail/,
    "/auth/v1/passkeys/login": /passkeys/,
    "/ai/v1/translate": /AI/,
    "/storage/v1/object/a/b": /storage/,
  };
  for (const [path, message] of Object.entries(paths)) {
    like(await self.ask(path, { body: {}, at: self.site }), {
      json: { code: "UNSUPPORTED_FEATURE", message },
    });
  }
});

const WHO = `export default ({ headers }) => Response.json([headers.get("x-run402-user-id"), headers.get("x-run402-user-role")])`;
const STAFF = {
  table: "staff",
  id_column: "user_id",
  role_column: "role",
  allowed: ["editor", "admin"],
};

test("a function's gate holds on every way to it, and stays until it is taken off", async () => {
  const self = await app({
    ...database("CREATE TABLE staff (user_id text, role text)"),
    functions: {
      replace: {
        members: { source: WHO, require_auth: true },
        editors: { source: WHO, require_role: STAFF },
      },
    },
    routes: {
      replace: ["members", "editors"].map((name) => ({
        pattern: `/${name}`,
        target: { type: "function", name },
      })),
    },
  });
  const [ada, bo] = [await self.signUp("ada"), await self.signUp("bo")];
  const stranger = await (await app()).signUp("ada");
  await self.value(
    `p.sql("INSERT INTO staff VALUES ($1, 'guest'), ($1, 'admin'), ($2, 'guest')", ["${ada.id}", "${bo.id}"], { allow_write: true })`,
  );
  const headers = { "x-run402-user-id": ada.id, "x-run402-user-role": "admin" };
  const ways = [
    (name, as) => self.ask(`/functions/v1/${name}`, { as, headers }),
    (name, as) => self.ask(`/functions/v1/${name}`, { as, headers: { apikey: self.service } }),
    (name, as) => self.ask(`/functions/v1/${name}`, { as, headers, at: self.site }),
    (name, as) => self.ask(`/${name}`, { as, headers, at: self.site }),
  ];
  for (const way of ways) {
    const callers = [undefined, stranger.token, bo.token, ada.token];
    assert.deepEqual(
      statuses(await inTurn(callers, (as) => way("members", as))),
      [401, 401, 200, 200],
    );
    assert.deepEqual(
      statuses(await inTurn(callers, (as) => way("editors", as))),
      [401, 401, 403, 200],
    );
    assert.deepEqual((await way("members", bo.token)).json, [bo.id, null]);
    assert.deepEqual((await way("editors", ada.token)).json, [ada.id, "admin"]);
  }
  const set = (gate) => ({
    functions: { patch: { set: { members: { source: `${WHO};`, ...gate } } } },
  });
  await self.deploy(set());
  like(await self.value(`p.functions.invoke("members")`), { status: 401 });
  like(await self.attempt(set({ require_auth: false })), {
    error: { warnings: [{ code: "FUNCTION_GATE_REMOVED" }] },
  });
  like(await self.attempt(set({ require_role: { ...STAFF, table: "stuff" } })), {
    error: { message: /no stuff\.user_id/ },
  });
});

test("@run402/functions reads as the caller, and as the service", async () => {
  const source = `export default async (request) => {
      const { adminDb, auth, db } = await import("@run402/functions");
      if (request.method === "GET") return Response.json([await auth.user(), process.env.RUN402_SERVICE_KEY]);
      const { email } = await auth.requireUser();
      if (request.method === "PUT") throw new Error("a private cause");
      await db(request).from("notes").insert({ body: "from " + email });
      await adminDb().sql("INSERT INTO log VALUES ($1)", [email]);
      const own = await db().from("notes").select("body");
      const all = await adminDb().from("log").select().order("line");
      const dark = await Promise.resolve(db().from("log").select()).catch((error) => error.status);
      return Response.json({ own, all: all.length, dark, sql: (await adminDb().sql("SELECT count(*) FROM notes")).rows });
    }`;
  const self = await app();
  const { warnings } = await self.deploy({
    ...database("CREATE TABLE notes (owner uuid, body text); CREATE TABLE log (line text)", {
      tables: [owned("notes", { force_owner_on_insert: true })],
    }),
    functions: { replace: { note: { source } } },
  });
  like(warnings, [{ code: "PUBLIC_FUNCTION", affected: ["note"] }]);
  const call = (method, as) => self.ask("/functions/v1/note", { method, as });
  const [ada, bo] = [await self.signUp("ada"), await self.signUp("bo")];
  await call("POST", ada.token);
  assert.deepEqual((await call("POST", bo.token)).json, {
    own: [{ body: "from bo@example.com" }],
    all: 2,
    dark: 403,
    sql: [{ count: 2 }],
  });
  like(await call("POST"), { status: 401, json: { code: "R402_AUTH_REQUIRED" } });
  assert.doesNotMatch((await call("PUT", ada.token)).text, /private cause/);
  const [user, key] = (await call("GET", ada.token)).json;
  like(user, { id: ada.id, projectId: self.id });
  like(await self.ask("/rest/v1/log", { headers: { apikey: key } }), { status: 401 });
  like(
    await request(`${server.origin}/runcell/v1/projects.get`, {
      headers: { authorization: `Bearer ${key}` },
    }),
    { status: 401 },
  );
});

test("only a project with no database yet gets PostgreSQL, and only if its deploy succeeds", async () => {
  const self = await app();
  const dialect = async () => (await agent.value(`r.projects.getSchema("${self.id}")`)).dialect;
  const forPostgres = database("CREATE TABLE t (at timestamptz DEFAULT now())");
  assert.match((await self.attempt(forPostgres)).error.next_actions[1].why, /"expose": \{\}/);
  like(await self.attempt(database("nonsense", {})), { error: { code: "MIGRATION_FAILED" } });
  assert.equal(await dialect(), "sqlite");
  await self.deploy(database("CREATE TABLE t (id int)"));
  like(await self.attempt({ database: { expose: { tables: [open("t")] } } }), {
    error: { message: /has a SQLite database/ },
  });
  like(await self.ask("/rest/v1/t"), { status: 404 });
  like(await request(`${self.site}/_run402/config.js`), { status: 404 });
});

test("the diary ships with one `up`, and keeps its users apart in a browser, under `runcell mcp`", async () => {
  const [cwd, home] = [folder(), homeForPostgres()];
  cpSync(join(root, "examples/diary"), cwd, { recursive: true });
  await connect([], { home, env: withPostgres });
  const shipped = await cli(["up", "--yes", "--json"], { home, cwd, env: withPostgres });
  assert.equal(shipped.status, 0, shipped.stdout + shipped.stderr);
  const [{ site_url }] = (await cli(["call", "projects.list", "--json"], { home })).json.projects;
  const page = await (await chromium()).newPage();
  await page.goto(site_url);
  async function write(name, button, entry) {
    await page.getByLabel("Email").fill(`${name}@example.com`);
    await page.getByLabel("Password").fill(PASSWORD);
    await page.getByText(button).click();
    await page.getByLabel("New entry").fill(entry);
    await page.getByText("Add").click();
    await page.getByText(entry).waitFor();
    const entries = await page.locator("li").allTextContents();
    await page.getByText("Sign out").click();
    return entries;
  }
  assert.deepEqual(await write("ada", "Sign up", "<b>first"), ["<b>first"]);
  assert.deepEqual(await write("bo", "Sign up", "second"), ["second"]);
  assert.deepEqual(await write("ada", "Sign in", "third"), ["third", "<b>first"]);

  const fromApi = await page.evaluate(async () => {
    const headers = { apikey: window.RUN402.anon_key, prefer: "count=exact" };
    const ask = (path) => fetch(`http://127.0.0.1:${location.port}${path}`, { headers });
    return [
      (await ask("/rest/v1/entries")).headers.get("content-range"),
      (await ask("/functions/v1/none")).status,
    ];
  });
  assert.deepEqual(fromApi, ["*/0", 404]);
});
