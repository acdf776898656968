// Mistakes that people make at the command line, and the way out that each is given.
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { cli, connect, folder, like, notes, write } from "./support/runcell.mjs";
import { request, serve } from "./support/team.mjs";

test("a command in an app's subfolder acts on that app, and one elsewhere names its project", async () => {
  const [home, app] = [folder(), notes()];
  await cli(["up", write(app, { "public/app.json": {} }), "-y"], { home });
  await cli(["up", folder({ "index.html": "a" }), "-y", "--name", "later"], { home });
  like(
    await cli(["sql", "DELETE FROM notes", "--allow-write"], { home, cwd: join(app, "public") }),
    { status: 0, stderr: "(0 rows)\n" },
  );
  const elsewhere = (...args) => cli(args, { home, cwd: folder(), input: "value" });
  like(await elsewhere("secrets", "set", "KEY"), {
    status: 1,
    stderr: /PROJECT_REQUIRED.*later.*Notes/,
  });
  const [{ id }] = (await elsewhere("call", "projects.list")).json.projects;
  await elsewhere("call", "projects.use", JSON.stringify({ project_id: id }));
  like(await elsewhere("secrets", "set", "KEY"), { status: 0, stderr: /active project, later/ });
  await cli(["up", folder({ "index.html": "b" }), "-y"], { home });
  like(await elsewhere("secrets", "set", "KEY"), { status: 1, stderr: /PROJECT_REQUIRED/ });
  like(await cli(["logs", "--since", "1h"], { home, cwd: app }), { status: 0 });
  for (const [args, advice] of [
    [["sql", "DELETE FROM notes"], /--allow-write/],
    [["secrets", "set", "KEY=MARKER-value"], /the key alone/],
    [["deploy", "run402.json"], /runcell up/],
    [["run", "1+1"], /after -e/],
    [["status", "--server", "127.0.0.1:1"], /http:\/\//],
    [["run", "-e", "1", "--server", "http://127.0.0.1:1", "--api", "a=b.json"], /server's config/],
    [["mcp", "install", "cursor", "--api", "a=none.json"], /no file none\.json/],
  ])
    like(
      await cli(args, { home, cwd: app }),
      { status: (status) => status > 0, stderr: advice },
      args.join(" "),
    );
  write(home, {
    "runcell.toml": '# ${NOT}\n[api.a]\nspec = "a.json"\nauth = { token = "${SHOP_TOKEN}" }',
  });
  like(await cli(["mcp", "install", "cursor"], { home }), {
    status: 0,
    stderr: /reads SHOP_TOKEN\./,
  });
});

test("after a migration that breaks the app, the suggested commands undo it", async () => {
  const [home, cwd] = [folder(), folder()];
  const migrations = [
    { id: "1", sql: "CREATE TABLE t (a)" },
    { id: "2", sql: "ALTER TABLE t RENAME COLUMN a TO b" },
  ];
  const ship = (count, path) => {
    const release = {
      site: { replace: { "index.html": "a" } },
      database: { migrations: migrations.slice(0, count) },
    };
    write(cwd, {
      "run402.json": {
        spec_version: 1,
        release,
        verify: { http: [{ id: "page", path, expect: { status: 200 } }] },
      },
    });
    return cli(["up", "-y", "--allow-prune"], { home, cwd });
  };
  like(await ship(1, "/"), { status: 0 });
  const [rollback, restore] = (await ship(2, "/gone.txt")).stderr
    .match(/(?<=^ +runcell ).*/gm)
    .map((command) => command.split(" "));
  like(await cli(rollback, { home }), { status: 0, stdout: /stay applied: 2\./ });
  like(await cli(restore, { home }), { status: 0, stdout: /rows too.*again: 2\./s });
  like(await cli([...restore.slice(0, -1), "--confirm"], { home }), { status: 0, stdout: /Done/ });
  like(await cli(["sql", "SELECT a FROM t"], { home, cwd }), { status: 0 });
});

test("a misnamed manifest, a wrong route and a config beside the site are caught", async () => {
  const home = folder();
  const up = (files, flag) => cli(["up", folder(files), flag], { home });
  const routed = (pattern, name) => ({
    "run402.json": {
      functions: { replace: { api: { source: "export default () => new Response()" } } },
      routes: { replace: [{ pattern, target: { type: "function", name } }] },
    },
  });
  like(await up({ "index.html": "a", "runcell.json": {} }, "-y"), {
    status: 1,
    stderr: /named run402\.json/,
  });
  like(await up(routed("/api", "apj"), "--check"), { status: 1, stderr: /no function `apj`/ });
  like(await up(routed("/api/:id", "api"), "-y"), {
    status: 0,
    stderr: /ROUTE_PATTERN_IS_LITERAL/,
  });
  const [url] = (await up({ "index.html": "a", "runcell.toml": "" }, "-y")).stdout.match(
    /^http.*/m,
  );
  const server = await serve({ home });
  const statuses = ["/", "/runcell.toml"].map((path) =>
    request(server.origin + path, { headers: { host: new URL(url).host } }),
  );
  like(await Promise.all(statuses), [{ status: 200 }, { status: 404 }]);
});

test("on a server, --org local means that org, and a suggested command works as pasted", async () => {
  const server = await serve();
  const as = async (...orgs) => ({
    home: folder(),
    env: { RUNCELL_TOKEN: (await server.token("admin", ...orgs)).token },
  });
  const [both, acme, to] = [
    await as("acme", "--org", "local"),
    await as("acme"),
    ["--server", `${server.origin}/mcp`],
  ];
  const org = ["run", "-e", "(await r.orgs.whoami()).org_id", ...to, "--org", "local"];
  like(
    [await cli(org, both), await cli(org, acme)],
    [{ stdout: "local\n" }, { status: 1, stderr: /ORG_NOT_FOUND/ }],
  );

  const app = folder({
    "run402.json": {
      spec_version: 1,
      secrets: { KEY: { required: true } },
      release: { site: { replace: { "index.html": "a" } } },
    },
  });
  const up = () => cli(["up", app, "-y", ...to, "--org", "acme"], both);
  const [suggested] = (await up()).stderr.match(/(?<=^ +runcell ).*/m);
  like(await cli(suggested.split(" "), { ...both, input: "value" }), { status: 0 });
  assert.equal((await up()).status, 0);
});

test("the proxy deploys to the folder's project, and refuses a local policy that would not hold", async () => {
  const server = await serve();
  const [env, to] = [
    { RUNCELL_TOKEN: (await server.token("admin", "acme")).token },
    ["--server", server.origin],
  ];
  const [cwd, later] = [folder({ "index.html": "a" }), folder({ "index.html": "b" })];
  const { project } = (await cli(["up", "-y", "--json", ...to], { cwd, env })).json;
  await cli(["up", later, "-y", ...to], { env });
  const proxy = await connect([...to, "--allow-writes"], { cwd, env });
  for (const named of [{}, { projectId: project.id }]) {
    like(await proxy.call("deploy", { ...named, site: { patch: { put: { "a.txt": "a" } } } }), {
      urls: { site: project.public_origin },
    });
  }
  const home = folder({ "runcell.toml": '[policy]\ndeny = ["projects.delete"]' });
  for (const args of [["mcp"], ["run", "-e", "1"]])
    like(await cli([...args, ...to], { home, env }), { status: 2, stderr: /server's policy/ });
  like(await cli(["mcp", "--tools", "direct", ...to], { env }), {
    status: 2,
    stderr: /runcell serve/,
  });
});
