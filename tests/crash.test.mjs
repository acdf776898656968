// DEPLOYS=200 is the long version.
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { cli, eventually, folder, like, seeded, start, write } from "./support/runcell.mjs";
import { postgres, request, serve } from "./support/team.mjs";

const deploys = Number(process.env.DEPLOYS ?? 20);

test(`kill -9 in ${deploys} deploys never mixes releases or loses a row`, async (t) => {
  const [server, cwd, random] = [await serve(), folder(), seeded(9)];
  const { project_id, site_url } = (
    await server.command(["run", "--json", "-e", "r.projects.provision({ name: 'a' })"])
  ).json.value;
  const deploy = (version) => {
    const source = `export default async (request) => {
      await r.sql("SELECT * FROM t${version}");
      if (request.method === "POST") await r.sql("INSERT INTO kept VALUES ($1)", [await request.text()], { allow_write: true });
      return new Response("${version}");
    }`;
    const migrations = [
      { id: "0", sql: "CREATE TABLE kept (n text)" },
      { id: `t${version}`, sql: `CREATE TABLE t${version} (x text)` },
    ];
    const files = Array.from({ length: 30 }, (_, at) => [
      `${at}.txt`,
      `${version} `.repeat(1 + at * 300),
    ]);
    const routes = { replace: [{ pattern: "/f", target: { type: "function", name: "f" } }] };
    write(cwd, {
      "spec.json": {
        site: { replace: Object.fromEntries(files) },
        functions: { replace: { f: { source } } },
        routes,
        database: { migrations },
      },
    });
    return start(["deploy", join(cwd, "spec.json"), "--project", project_id, "--allow-warnings"], {
      home: server.home,
    });
  };
  const began = performance.now();
  like(await deploy(0).exited, [0, null]);
  const usual = performance.now() - began;

  let [done, rows, killed] = [false, 0, 0];
  const reading = (async () => {
    // One release serves at a time, so no reply is older than the one before it.
    for (let newest = 0; !done;) {
      const writes = random.chance(0.3);
      const reply = await request(
        `${site_url}/${writes ? "f" : `${random.below(30)}.txt`}`,
        writes ? { method: "POST", body: `${rows++}` } : {},
      );
      assert.equal(reply.status, 200, reply.text);
      const versions = [...new Set(reply.text.trim().split(" "))].map(Number);
      assert.ok(versions.length === 1 && versions[0] >= newest, `${versions} after ${newest}`);
      [newest] = versions;
    }
  })();
  reading.catch(() => (done = true));
  for (let version = 1; version <= deploys && !done; version++) {
    const child = deploy(version);
    await sleep((usual * random.below(150)) / 100);
    child.kill("SIGKILL");
    const [status] = await child.exited;
    assert.ok(!status, child.log);
    killed += status === null;
  }
  const last = deploy(deploys + 1);
  const [status] = await last.exited;
  done = true;
  await reading;
  assert.equal(status, 0, last.log);
  assert.ok(killed > deploys / 5 && rows > 0);
  t.diagnostic(`${killed} deploys were killed, and ${rows} rows written`);
  like(
    (
      await server.command([
        "sql",
        "SELECT count(*) AS n FROM kept",
        "--project",
        project_id,
        "--json",
      ])
    ).json,
    { rows: [{ n: rows }] },
  );
});

// Each step, and whether the release is live once the next process has looked at it.
const STEPS = {
  planned: false,
  uploaded: false,
  rehearsed: false,
  backed_up: false,
  migrating: false,
  migrated: true,
  activating: true,
  activated: true,
};

for (const [store, prepare] of Object.entries({ embedded: () => ({}), PostgreSQL: postgres })) {
  test(`a kill at each step of a deploy leaves one whole release, ${store}`, async () => {
    const { env } = await prepare();
    const server = await serve({ env });
    const { project_id, site_url } = (await server.command(["call", "projects.provision"])).json;
    const run = (args, options) =>
      cli([...args, "--project", project_id, "--json"], { home: server.home, env, ...options });
    const deploy = (name, flags = [], more = {}) => {
      const migrations = [
        { id: "0", sql: "CREATE TABLE done (name text)" },
        { id: name, sql: `INSERT INTO done VALUES ('${name}')` },
      ];
      const spec = {
        site: { replace: { "index.html": name } },
        assets: { put: [{ key: "a.txt", source: name }] },
        database: { migrations },
      };
      return run(["deploy", "-", ...flags], {
        input: JSON.stringify(spec),
        env: { ...env, ...more },
      });
    };
    const state = async () => [
      (await request(site_url)).text,
      (await request(`${site_url}/_blob/a.txt`)).text,
      (await run(["sql", "SELECT name FROM done"])).json.rows.map(({ name }) => name),
    ];
    like(await deploy("first"), { status: 0 });
    const names = ["first"];
    for (const [step, goesLive] of Object.entries(STEPS)) {
      // A release build has no such points.
      like(await deploy(step, [], { RUNCELL_CRASH_AT: step }), { status: null }, step);
      const before = names.at(-1);
      await eventually(async () => {
        like(await deploy(step, ["--plan"]), { status: 0 }, step);
        like(
          await state(),
          goesLive ? [step, step, [...names, step]] : [before, before, names],
          step,
        );
        return true;
      });
      like(await deploy(step), { status: 0 }, step);
      names.push(step);
      assert.deepEqual(await state(), [step, step, names]);
    }
  });
}
