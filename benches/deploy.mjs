// A deploy beside the plain tools that do the least that it must.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { cli, execute, folder, megabytes, seeded, write } from "../tests/support/runcell.mjs";
import { serve } from "../tests/support/team.mjs";
import { overStdio, row, timed } from "./support.mjs";

const middle = (times) => times.toSorted((a, b) => a - b)[times.length >> 1];
const succeeds = async (running) => {
  const { status, stderr } = await running;
  assert.equal(status, 0, stderr);
};

for (const count of (process.env.FILES ?? "10000").split(",").map(Number)) {
  test(`${count} files`, async () => {
    const { below } = seeded(1);
    const files = Array.from({ length: count }, (_, at) => [
      `site/${at % 100}/${at}.js`,
      randomBytes(200 + below(count > 10_000 ? 1600 : 16_000)),
    ]);
    const cwd = folder({
      ...Object.fromEntries(files),
      "spec.json": { site: { replace: { __source: "local-dir", path: "site" } } },
    });
    const [plain, full, patch] = [[], [], []];
    for (let round = 0; round < 3; round++) {
      const home = folder();
      const project = (await cli(["run", "--json", "-e", "r.projects.provision()"], { home })).json
        .value.project_id;
      const deploy = (spec) =>
        timed(() => succeeds(cli(["deploy", spec, "--project", project], { home, cwd })));
      await execute("sync", []);
      plain.push(
        await timed(() =>
          succeeds(
            execute(
              "sh",
              [
                "-c",
                'find site -type f | xargs sha256sum >/dev/null && cp -r site "$0" && sync',
                folder(),
              ],
              { cwd },
            ),
          ),
        ),
      );
      full.push(await deploy("spec.json"));
      write(cwd, { "patch.json": { site: { patch: { put: { "0/0.js": `${round}` } } } } });
      patch.push(await deploy("patch.json"));
    }
    row(
      "sha256sum+cp+sync, deploy, ratio",
      middle(plain),
      middle(full),
      middle(full) / middle(plain),
    );
    row("one-file patch, ratio to the deploy", middle(patch), middle(patch) / middle(full));
  });
}

test("a 500 MB file", async () => {
  const cwd = folder({ "index.html": "1" });
  await execute("sh", ["-c", "head -c 500M /dev/urandom > large.bin"], { cwd });
  const agent = await overStdio([], { cwd });
  row(
    "500 MB, embedded: ms, server's peak MB",
    await timed(() => agent.call("up", { yes: true })),
    megabytes(agent.child.pid, "VmHWM"),
  );
  const server = await serve();
  const env = { RUNCELL_TOKEN: (await server.token("admin", "acme")).token };
  row(
    "500 MB, remote: ms, server's peak MB",
    await timed(() => succeeds(cli(["up", "-y", "--server", server.origin], { cwd, env }))),
    megabytes(server.child.pid, "VmHWM"),
  );
});
