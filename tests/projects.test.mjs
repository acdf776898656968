// A write goes to the project that was meant, and does what was approved.
import assert from "node:assert/strict";
import { cpSync } from "node:fs";
import { describe, test } from "node:test";
import { cli, connect, eventually, folder, like, write } from "./support/runcell.mjs";
import { request, serve } from "./support/team.mjs";

const server = await serve();
const page = (text) => ({ site: { replace: { "index.html": text } } });

/** Each gives a way to open windows that share a home, or a token. */
const setups = {
  stdio: async () => {
    const home = folder();
    return (cwd) => connect([], { home, cwd });
  },
  HTTP: async () => {
    const { token } = await server.token("admin", "http");
    return () => server.connect(token);
  },
  proxy: async () => {
    const env = { RUNCELL_TOKEN: (await server.token("admin", "proxy")).token };
    const home = folder();
    return (cwd) => connect(["--server", server.origin, "--allow-writes"], { home, env, cwd });
  },
  gateway: async () => {
    const home = folder();
    const { address } = (await cli(["wallets", "create", "--json"], { home })).json;
    await server.command(["wallets", "allow", address, "--role", "admin", "--org", "gateway"]);
    return (cwd) => connect(["--gateway", server.origin], { home, cwd });
  },
};

for (const [kind, setUp] of Object.entries(setups)) {
  describe(`the default project, over ${kind}`, async () => {
    const open = await setUp();
    const make = async (window, name) =>
      (await window.value(`r.projects.provision({ name: "${name}" })`)).project_id;
    const shipped = async (window, text) => {
      const { urls, error } = await window.call("deploy", page(text));
      return error ?? new URL(urls.site).hostname.split(".")[0].replace("-", "_");
    };

    test("belongs to the window that chose it", async () => {
      const [a, b, c] = [await open(), await open(), await open()];
      const shop = await make(a, "shop");
      assert.equal(await shipped(c, "the only one"), shop);
      const blog = await make(b, "blog");
      like([await shipped(a, "shop"), await shipped(b, "blog")], [shop, blog]);
      like(await shipped(c, "which?"), {
        code: "PROJECT_REQUIRED",
        projects: [{ name: "blog" }, { name: "shop" }],
      });

      await c.value(`r.projects.use("${blog}")`);
      await b.value(`r.projects.delete("${blog}", { confirm: true })`);
      like(await shipped(c, "not the one that is left"), { code: "PROJECT_NOT_FOUND" });
    });

    if (kind === "HTTP") return;
    test("is the folder's link only until the window makes or chooses another", async () => {
      const cwd = folder({ "index.html": "live" });
      const { project } = await (await open(cwd)).call("up", { yes: true });
      const window = await open(cwd);
      assert.equal(await shipped(window, "live"), project.id);
      const scratch = await make(window, "scratch");
      like(await shipped(window, "which?"), { code: "PROJECT_REQUIRED", message: /linked/ });
      await window.value(`r.projects.use("${scratch}")`);
      assert.equal(await shipped(window, "scratch"), scratch);
    });
  });
}

test("a copy of a linked folder is not shipped over the first under another name", async () => {
  const manifest = (id) => ({ app: { id }, release: page(id) });
  const [home, live, copy] = [folder(), folder({ "run402.json": manifest("live") }), folder()];
  const up = async (cwd, ...flags) =>
    (await cli(["up", "-y", "--json", ...flags], { home, cwd })).json;
  const { project } = await up(live);
  cpSync(live, copy, { recursive: true });
  const refused = { error: { code: "LINK_CONFLICT", message: /`live`.*`staging`/ } };
  like(await up(copy, "--name", "staging"), refused);
  like(await up(copy, "--name", "live"), { project: { id: project.id } });
  like(await up(write(copy, { "run402.json": manifest("staging") })), refused);

  // Naming the project says that the app has only been renamed.
  like(
    [await up(copy, "--project", project.id), await up(copy)],
    [{ status: "succeeded" }, { project: { id: project.id } }],
  );
});

for (const target of ["local", "gateway"]) {
  test(`an approved deploy asks again once the base has moved, ${target}`, async () => {
    const home = folder({ "runcell.toml": '[policy]\nask = ["project.apply"]', "plain.toml": "" });
    const flags = target === "gateway" ? ["--gateway", server.origin] : [];
    if (target === "gateway")
      await cli(["login", ...flags], { home, input: (await server.token("admin", "moved")).token });
    const agent = await connect(flags, { home });
    const { project_id, site_url } = await agent.value("r.projects.provision()");
    const teammate = (text) =>
      cli(["deploy", "-", "--project", project_id, "--config", `${home}/plain.toml`, ...flags], {
        home,
        input: JSON.stringify(page(text)),
      });
    const approve = async ({ approval }) => {
      like(await cli(["approvals", "approve", approval.id], { home }), { status: 0 });
      return agent.call("run", { resume: approval.id });
    };

    await teammate("first");
    const paused = await agent.run(`r.project().apply(${JSON.stringify(page("agent's"))})`);
    like(await teammate("teammate's"), { status: 0 });
    const again = await approve(paused);
    like(again, { status: "paused", approval: { id: (id) => id !== paused.approval.id } });
    await eventually(async () => (await request(site_url)).text === "teammate's");
    like([await approve(again), await request(site_url)], [{ status: "ok" }, { text: "agent's" }]);
  });
}

test("the approval of a run that has died goes away", async () => {
  const agent = await connect([], { config: '[policy]\nask = ["projects.provision"]' });
  const { approval } = await agent.run("r.projects.provision()");
  const waiting = async () =>
    (await cli(["approvals", "list", "--json"], { home: agent.home })).json.approvals;
  like(await waiting(), [{ id: approval.id }]);
  process.kill(agent.pid, "SIGKILL");
  await eventually(async () => (await waiting()).length === 0);
  like(await cli(["approvals", "approve", approval.id], { home: agent.home }), {
    stderr: /APPROVAL_CONFLICT/,
  });
});
