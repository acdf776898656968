// The console, in Chromium.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { chromium } from "./support/browser.mjs";
import { guarded, identityProvider } from "./support/oauth.mjs";
import { connect, eventually, folder, like, start } from "./support/runcell.mjs";
import { body, httpServer, openapi, operation, parameter } from "./support/servers.mjs";
import { request, serve } from "./support/team.mjs";

const HOSTILE = `<img src=x onerror="document.title='owned'"></pre><script>document.title='owned'</script>`;
const api = await httpServer(() => ({ ok: true }));
const id = [parameter("id", "path", {}, { required: true })];
const paths = {
  "/customers/{id}": { patch: operation("update", id, { ...body({}), summary: HOSTILE }) },
  "/refunds": { post: operation("refund", [], body({})) },
};
const spec = `${folder({ "crm.json": openapi(api.origin, paths) })}/crm.json`;
const source = await guarded(await identityProvider());
const config = `${source.config}[api.crm]\nspec = "${spec}"\nwrites = true\n[policy]\nask = ["crm.refund"]\n`;
const agent = await connect([], { config });
const browser = await chromium();

async function newTab() {
  const context = await browser.newContext();
  // The OAuth server's pages name a font on the web.
  await context.route(
    (url) => !/^127\.0\.0\.1$|localhost$/.test(url.hostname),
    (route) => route.abort(),
  );
  const tab = await context.newPage();
  tab.setDefaultTimeout(20_000);
  tab.on("pageerror", (error) => assert.fail(error));
  return tab;
}

const opened = start(["console", "--no-browser"], { home: agent.home });
const link = String(await once(opened.stdout, "data")).trim();
const { origin } = new URL(link);
const tab = await newTab();
await tab.goto(link);
await tab.getByText("No runs yet").waitFor();
const button = (name, within = tab) => within.getByRole("button", { name, exact: true });
const go = (view) => tab.getByRole("navigation").getByRole("link", { name: view }).click();

/** Clicks the button that opens the OAuth server, and consents there. */
async function signInToSource(from, login) {
  const [popup] = await Promise.all([
    from.context().waitForEvent("page"),
    button("Sign in to s", from).click(),
  ]);
  await popup.locator("[name=login]").fill(login);
  await popup.locator("[name=password]").fill("any");
  await button("Sign-in", popup).click();
  await button("Continue", popup).click();
  await button("Sign out of s", from).waitFor();
}

test("a person approves a paused run from its link, which signs nobody in", async () => {
  const code = "await r.crm.refund({ body: { cents: 1250 } }); 'refunded'";
  const paused = await agent.run(code);
  assert.equal(paused.console_url, `${origin}/console#/approvals/${paused.approval.id}`);
  const stranger = await newTab();
  for (const url of [paused.console_url, link]) {
    await stranger.goto(url);
    await stranger.getByText(url === link ? "has been used" : "not signed in").waitFor();
  }
  await tab.goto(paused.console_url);
  await tab.getByText('"cents": 1250').waitFor();
  await tab.getByText(code).waitFor();
  await button("Approve").press("Enter");
  await tab.getByText("Approved: crm.refund").waitFor();
  like(await agent.call("run", { resume: paused.approval.id }), {
    value: "refunded",
    run_id: paused.run_id,
  });
});

test("a search finds which run changed a record, and the call that did", async () => {
  await go("Runs");
  await agent.run(
    "for (let n = 0; n < 73; n++) await r.crm.update({ id: 'cus_' + (100 + n), body: { n } })",
  );
  await tab.getByText("73 writes").waitFor();
  await tab.keyboard.press("/");
  await tab.keyboard.type("cus_142");
  await eventually(async () => (await tab.getByRole("listitem").count()) === 1);
  await tab.getByRole("listitem").click();
  await tab.getByText("1 of 73 calls").waitFor();
  assert.match(
    await tab.getByRole("listitem").innerText(),
    /crm\.update.*"id":"cus_142","body":\{"n":42\}/s,
  );
});

test("what a snippet or a source wrote stays text", async () => {
  const code = `const text = ${JSON.stringify(HOSTILE)}; // ${HOSTILE}\u202e
    console.log(text); await r.crm.update({ id: 1, body: text }); await r.workspace.write("<b>.html", text); [{ [text]: text }]`;
  const { run_id } = await agent.run(code);
  const places = [
    [`runs/${run_id}`, ["Code", "Value", "Logs"].map((name) => tab.getByRole("region", { name }))],
    ["sources/crm", [tab.getByRole("list")]],
  ];
  for (const [address, parts] of places.reverse()) {
    await tab.goto(`${origin}/console#/${address}`);
    for (const part of parts) await part.filter({ hasText: HOSTILE }).waitFor();
    assert.equal(await tab.locator("main :is(img, script, b)").count(), 0);
    assert.notEqual(await tab.title(), "owned");
  }
  await tab.getByText("⟨U+202e⟩").waitFor();
  const [file] = await Promise.all([tab.waitForEvent("download"), button("Download").click()]);
  assert.equal(readFileSync(await file.path(), "utf8"), HOSTILE);
  const injected = tab.evaluate(() => (document.body.innerHTML = "<b></b>"));
  await assert.rejects(injected, /TrustedHTML/);
});

test("a person signs in to a source", async () => {
  await go("Sources");
  await signInToSource(tab, "ada");
  like(await agent.value("r.s.me()"), { name: "ada" });
});

test("a saved snippet runs from its form, and its code is no person", async () => {
  const input_schema = { properties: { n: { type: "integer" } }, required: ["n"] };
  const code =
    "const decided = await r.approvals.decide('x', { approve: true }).catch((error) => error.code); [{ twice: input.n * 2, decided }]";
  await agent.value(
    `r.snippets.save(${JSON.stringify({ name: "double", description: "Doubles", code, input_schema })})`,
  );
  await go("Snippets");
  await tab.getByText("Doubles").click();
  await tab.getByLabel("n", { exact: true }).fill("21");
  await button("Run").click();
  await tab.getByRole("cell", { name: "42" }).waitFor();
  await tab.getByRole("cell", { name: "RUN_UNKNOWN_MEMBER" }).waitFor();
});

test("a project is rolled back, and its site cannot use the session", async () => {
  const { project_id, site_url } = await agent.value("r.projects.provision({ name: 'brochure' })");
  for (const text of ["first", "second"])
    await agent.call("deploy", { project_id, site: { replace: { "index.html": text } } });
  await go("Projects");
  await tab.getByRole("link", { name: "brochure", exact: true }).click();
  await tab.getByRole("button", { name: /^Roll back to/ }).click();
  await tab.getByRole("dialog").getByText("index.html").waitFor();
  await button("Roll back").click();
  await eventually(async () => (await request(site_url)).text === "first");

  const url = `${origin}/console/api/call/runs.list`;
  const site = await tab.context().newPage();
  await site.goto(site_url);
  const attempt = (url) =>
    fetch(url, { method: "POST", body: "{}", credentials: "include" }).catch(() => "blocked");
  assert.equal(await site.evaluate(attempt, url), "blocked");
  assert.deepEqual(
    await tab
      .context()
      .cookies(origin)
      .then((all) => all.filter(({ name }) => !name.startsWith("_"))),
    [],
  );
  const authorization = `Bearer ${await tab.evaluate(() => localStorage["runcell.session"])}`;
  const statusWith = async (headers, to = url) =>
    (await request(to, { method: "POST", body: {}, headers })).status;
  const statuses = [
    statusWith({ authorization }),
    statusWith({}),
    statusWith({ authorization, origin: site_url }),
    statusWith({ authorization, host: "rebound.example" }),
    statusWith({ authorization }, url.replace("runs.list", "projects.keys")),
  ];
  assert.deepEqual(await Promise.all(statuses), [200, 401, 403, 403, 403]);
});

test("the page's polling stays out of the audit log, but for one line", async () => {
  const polls = (log) =>
    readFileSync(`${agent.home}/${log}.jsonl`, "utf8").match(/"approvals\.list"/g)?.length;
  await eventually(() => polls("traffic") >= 3);
  assert.equal(polls("audit"), 1);
});

test("on a team server it takes a token, and keeps to its role", async () => {
  const server = await serve({ config });
  const [admin, reader] = [
    await server.token("admin", "acme"),
    await server.token("read-only", "acme"),
  ];
  const paused = await (await server.connect(admin.token)).run("r.crm.refund({ body: {} })");
  async function signedIn({ token }) {
    const own = await newTab();
    await own.goto(paused.console_url);
    await own.getByLabel("Token").fill(token);
    await button("Sign in", own).click();
    await button("Reject", own).click();
    return own;
  }
  const readers = await signedIn(reader);
  await readers.getByText("WRITE_NOT_ALLOWED").waitFor();
  await (await signedIn(admin)).getByText("Rejected: crm.refund").waitFor();

  await readers.goto(`${server.origin}/console#/sources`);
  await signInToSource(readers, "rex");
  like(await (await server.connect(reader.token)).value("r.s.me()"), { name: "rex" });

  const session = await readers.evaluate(() => localStorage["runcell.session"]);
  const headers = { authorization: `Bearer ${session}` };
  for (const path of ["/mcp", "/runcell/v1/runs.list", "/console/api/session"])
    like(await request(server.origin + path, { method: "POST", body: {}, headers }), {
      status: 401,
    });
  await server.command(["tokens", "revoke", reader.id]);
  await readers.getByLabel("Token").waitFor();
});

test("an approval's link opens in its own org", async () => {
  const server = await serve();
  const { token } = await server.token("admin", "acme", "--org", "zenith");
  const member = await server.connect(token, { headers: { "x-runcell-org-id": "zenith" } });
  const save = "r.snippets.save({ name: 'a', description: 'b', code: '1', schedule: '0 9 * * *' })";
  const own = await newTab();
  await own.goto((await member.run(save)).console_url);
  await own.getByLabel("Token").fill(token);
  await button("Sign in", own).click();
  await button("Approve", own).waitFor();
  assert.equal(await own.getByLabel("Org").inputValue(), "zenith");
});
