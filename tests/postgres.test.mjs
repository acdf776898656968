// PostgreSQL as it is really run: behind TLS, and now and then not answering.
import assert from "node:assert/strict";
import { test } from "node:test";
import { atEnd, cli, connect, descendants, execute, folder, like } from "./support/runcell.mjs";
import { httpServer, openapi, operation, tool, unprivileged } from "./support/servers.mjs";
import { postgres, request, serve } from "./support/team.mjs";

const KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
const CERTIFICATES = {
  "that a CA has signed": `openssl req -x509 ${KEY} -subj /CN=ca -keyout ca.key -out root.pem &&
    openssl req -x509 ${KEY} -subj /CN=db -keyout key -out cert -CA root.pem -CAkey ca.key \
      -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE`,
  "that signs itself": `openssl req -x509 ${KEY} -subj /CN=localhost -keyout key -out cert && cp cert root.pem`,
};

for (const [kind, script] of Object.entries(CERTIFICATES)) {
  test(`sslmode connects just when psql does, to a certificate ${kind}`, async () => {
    const options = unprivileged();
    const other = `openssl req -x509 ${KEY} -subj /CN=other -keyout other.key -out other.pem`;
    like(await execute("sh", ["-c", `${script} && ${other}`], options), { status: 0 });
    const flags = ["ssl=on", "ssl_cert_file=../cert", "ssl_key_file=../key"].flatMap((setting) => [
      "-c",
      setting,
    ]);
    const { env } = await postgres({ options, flags, access: "hostssl" });
    const outcomes = new Set();
    for (const host of ["localhost", "127.0.0.1"]) {
      for (const query of [
        "",
        ...["disable", "allow", "prefer", "require"].map((mode) => `sslmode=${mode}`),
        ...["require", "verify-ca", "verify-full"].flatMap((mode) =>
          ["root", "other"].map((root) => `sslmode=${mode}&sslrootcert=${options.cwd}/${root}.pem`),
        ),
      ]) {
        const url = `${env.RUNCELL_DATABASE.replace("127.0.0.1", host)}?${query}`;
        const theirs = await execute(tool("psql"), [url, "-c", "SELECT 1"]);
        const ours = await cli(["call", "projects.list"], {
          env: { ...env, RUNCELL_DATABASE: url },
        });
        assert.equal(
          ours.status === 0,
          theirs.status === 0,
          `${host} ${query}: ${ours.stderr}${theirs.stderr}`,
        );
        outcomes.add(ours.status === 0);
      }
    }
    assert.equal(outcomes.size, 2);
    like(
      await cli(["status"], {
        env: { ...env, RUNCELL_DATABASE: `${env.RUNCELL_DATABASE}?sslmode=verify` },
      }),
      { status: 2, stderr: /sslmode.*verify-full/ },
    );
  });
}

test("a frozen database defeats no deadline, and takes no finished run's value", async () => {
  const { child, env } = await postgres();
  const signal = (name) =>
    [child, ...descendants(child.pid)].forEach(({ pid }) => process.kill(pid, name));
  const api = await httpServer(() => (signal("SIGSTOP"), { order: 7 }));
  const home = folder({ "api.json": openapi(api.origin, { "/": { post: operation("order") } }) });
  const agent = await connect([], {
    home,
    env,
    config: '[api.shop]\nspec = "api.json"\nwrites = true',
  });
  await agent.value("r.projects.provision()");
  const site = { replace: { "index.html": "1" } };
  like(await agent.call("deploy", { site }), { hosting: /runcell serve/ });
  const server = await serve({ env, home });
  const { urls, hosting } = await agent.call("deploy", { site });
  assert.equal(hosting, undefined);

  atEnd(() => signal("SIGCONT"));
  const { value, value_ref } = await agent.run("r.shop.order()");
  like([value, await agent.value(`r.results.get("${value_ref}")`)], [{ order: 7 }, { order: 7 }]);
  like(
    await Promise.all([
      agent.run("r.project().sql('SELECT 1')", 1),
      request(`${server.origin}/healthz`),
      request(urls.site),
    ]),
    [{ error: { code: "RUN_TIMEOUT" } }, { status: 503 }, { status: 503 }],
  );

  signal("SIGCONT");
  like(await request(urls.site), { text: "1" });
});

test("a database that has stopped is not the SQL's fault", async () => {
  const { child, env } = await postgres();
  const agent = await connect([], { env });
  await agent.value("await r.projects.provision(); r.project().sql('SELECT 1')");
  const failing = agent.error("r.project().sql('SELECT pg_sleep(20)')");
  setTimeout(() => child.kill("SIGINT"), 300);
  like(await failing, { code: "DATABASE_UNAVAILABLE", next_actions: [{ type: "retry" }] });
});
