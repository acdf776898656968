// The team server: MCP over HTTP beside stdio, a function beside a fresh workerd isolate, and a file beside nginx.
import assert from "node:assert/strict";
import { test } from "node:test";
import {
  descendants,
  eventually,
  execute,
  folder,
  megabytes,
  write,
} from "../tests/support/runcell.mjs";
import { daemon, freePort, tool, unprivileged } from "../tests/support/servers.mjs";
import { serve } from "../tests/support/team.mjs";
import { benchTool, fetchText, medians, overHttp, overStdio, row } from "./support.mjs";

const server = await serve();
const remote = overHttp(server.port, (await server.token("admin", "acme")).token);
const page = "<p>Some text for a page.</p>\n".repeat(140);
const body = "(request) => Response.json({ path: new URL(request.url).pathname })";
const { project_id, site_url } = (await remote.call("run", { code: "r.projects.provision()" }))
  .value;
const { host } = new URL(site_url);
await remote.call("deploy", {
  project_id,
  site: { replace: { "index.html": page } },
  functions: { replace: { f: { source: `export default ${body}` } } },
  routes: { replace: [{ pattern: "/f", target: { type: "function", name: "f" } }] },
});

test("a trivial run", async () => {
  const local = await overStdio([]);
  const [http, stdio] = await medians(
    300,
    [remote, local].map((agent) => () => agent.call("run", { code: "1 + 1" })),
  );
  row("trivial run: HTTP ms, stdio ms, ratio", http, stdio, http / stdio);
});

test("a function", async () => {
  const port = await freePort();
  const fresh = {
    compatibilityDate: "2026-01-01",
    mainModule: "m.js",
    modules: { "m.js": `export default { fetch: ${body} }` },
  };
  const cwd = folder({
    "main.js": `export default { fetch: (request, env) => env.LOADER.load(${JSON.stringify(fresh)}).getEntrypoint().fetch(request) }`,
    "config.capnp": `using Workerd = import "/workerd/workerd.capnp";
      const config :Workerd.Config = (
        services = [(name = "main", worker = (compatibilityDate = "2026-01-01",
          modules = [(name = "main.js", esModule = embed "main.js")], bindings = [(name = "LOADER", workerLoader = ())]))],
        sockets = [(name = "http", address = "127.0.0.1:${port}", http = (), service = "main")]);`,
  });
  daemon(
    benchTool("node_modules/workerd/bin/workerd"),
    ["serve", "config.capnp", "--experimental"],
    { cwd },
  );
  const ask = (to) => async () =>
    assert.equal(await fetchText(to, { path: "/f", headers: { host } }), '{"path":"/f"}');
  await eventually(() => ask(port)().then(() => true));
  const [ours, theirs] = await medians(300, [ask(server.port), ask(port)]);
  row("function: runcell ms, workerd ms, ratio", ours, theirs, ours / theirs);
});

test("a static file", async () => {
  const [port, options] = [await freePort(), unprivileged()];
  write(options.cwd, {
    "html/index.html": page,
    "nginx.conf": `daemon off; worker_processes auto; pid nginx.pid; events {}
      http {
        access_log off; sendfile on; tcp_nopush on; keepalive_requests 1000000; open_file_cache max=100;
        ${["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`).join(" ")}
        server { listen 127.0.0.1:${port}; }
      }`,
  });
  daemon(
    tool("nginx"),
    ["-p", options.cwd, "-c", "nginx.conf", "-e", "stderr"],
    options,
    "SIGTERM",
  );
  await eventually(() => fetchText(port, {}));
  const rate = async (to) => {
    const { stdout } = await execute(benchTool("bin/wrk"), [
      "-t1",
      "-c32",
      "-d4s",
      "-H",
      `Host: ${host}`,
      `http://127.0.0.1:${to}/index.html`,
    ]);
    assert.doesNotMatch(stdout, /Non-2xx/);
    return Number(stdout.match(/Requests\/sec:\s+([\d.]+)/)[1]);
  };
  const [ours, theirs] = [await rate(server.port), await rate(port)];
  row("4 KB file: runcell/s, nginx/s, ratio", ours, theirs, ours / theirs);
});

test("200 clients", async () => {
  const codes = {};
  let peak = 0;
  const watch = setInterval(() => {
    const used = (pid) => {
      try {
        return megabytes(pid, "RssAnon");
      } catch {
        return 0;
      }
    };
    peak = Math.max(
      peak,
      descendants(server.child.pid).reduce(
        (sum, { pid }) => sum + used(pid),
        used(server.child.pid),
      ),
    );
  }, 50);
  const code =
    "const held = new Uint8Array(40 << 20).fill(1); await new Promise((done) => setTimeout(done, 50)); held.length";
  await Promise.all(
    Array.from({ length: 200 }, async () => {
      for (let round = 0; round < 5; round++) {
        const outcome = (await remote.attempt("run", { code })).error?.code ?? "ok";
        codes[outcome] = (codes[outcome] ?? 0) + 1;
      }
    }),
  );
  clearInterval(watch);
  row("200 clients of 40 MB: peak MB in all", peak, JSON.stringify(codes));
});
