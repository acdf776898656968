// Runs the web-platform-tests of the standard library in cells, and prints the pass rates.
// Usage: node benches/wpt.mjs CHECKOUT_OF_WPT [PART_OF_A_PATH]. With a part, it lists the failures.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { cli, folder, write } from "../tests/support/runcell.mjs";

const [checkout, only] = process.argv.slice(2);
const SUITES = {
  URL: ["url"],
  Encoding: ["encoding"],
  Streams: ["streams"],
  "Fetch's classes": [
    "fetch/api/headers",
    "fetch/api/request",
    "fetch/api/response",
    "fetch/api/body",
    "xhr/formdata",
  ],
  WebCrypto: ["WebCryptoAPI"],
};
/** These test proposals, or need a browser's page, its IDL files or a server. */
const LEFT_OUT =
  /tentative|idlharness|\.sub\.|\.h2\.|crashtests|transferable|owning-type|request-(cache|bad-port|keepalive)|header-values/;

const read = (path) => readFileSync(join(checkout, path), "utf8");

function filesOf(directory) {
  const names = readdirSync(join(checkout, directory), { recursive: true });
  const paths = names.map((name) => join(directory, name));
  return paths.filter((path) => path.endsWith(".any.js") && !LEFT_OUT.test(path)).sort();
}

/** The test with its scripts, and the JSON beside it that it may fetch. */
function bundleOf(path) {
  const near = (name) => (name.startsWith("/") ? name : join(dirname(path), name));
  const scripts = [...read(path).matchAll(/^\/\/ META: script=(\S+)/gm)].map(([, name]) =>
    near(name),
  );
  const code = [...scripts, path].map(read).join(";\n");
  const fetched = [...code.matchAll(/["'`]([\w/-]+\.json)["'`]/g)].map(([, name]) => name);
  const present = fetched.filter((name) => existsSync(join(checkout, near(name))));
  return {
    harness: read("resources/testharness.js"),
    code,
    data: Object.fromEntries(present.map((name) => [name, read(near(name))])),
  };
}

/** Runs in the cell. A subtest that never ends counts as failed. */
async function run({ harness, code, data }) {
  Object.assign(globalThis, {
    location: { search: "", href: "http://localhost/" },
    GLOBAL: { isWindow: () => false, isWorker: () => false, isShadowRealm: () => false },
    fetch: async (name) =>
      name in data ? new Response(data[name]) : Promise.reject(new Error("needs a server")),
  });
  // oxlint-disable-next-line no-eval -- The tests are scripts that share the global scope.
  const runScript = globalThis.eval;
  runScript(harness);
  const subtests = new Set();
  globalThis.add_test_state_callback((subtest) => subtests.add(subtest));
  const ended = new Promise((resolve) => globalThis.add_completion_callback(resolve));
  runScript(code);
  let seen = -1;
  for (
    const count = () =>
      [...subtests].filter((one) => one.status !== one.TIMEOUT && one.status !== one.NOTRUN).length;
    seen < count();
  ) {
    seen = count();
    if (await Promise.race([ended, new Promise((resolve) => setTimeout(resolve, 1500))])) break;
  }
  const failed = [...subtests].filter((one) => one.status !== one.PASS);
  const failures = failed
    .slice(0, 3)
    .map((one) => `${one.name.slice(0, 90)}: ${one.message?.slice(0, 140)}`);
  // A run fails for a rejection that nothing handles, which these tests leave on purpose.
  console.log(JSON.stringify({ total: subtests.size, failed: failed.length, failures }));
}

test("web-platform-tests", async () => {
  const packages = folder();
  const home = folder({
    "runcell.toml": `[packages]\ndir = ${JSON.stringify(packages)}\n[limits]\nmemory_mb = 1024`,
  });
  const table = {};
  for (const [suite, directories] of Object.entries(SUITES)) {
    const row = (table[suite] = { files: 0, "did not run": 0, subtests: 0, passed: 0 });
    for (const path of directories.flatMap(filesOf).filter((path) => path.includes(only ?? ""))) {
      write(packages, { "node_modules/wpt/index.json": bundleOf(path) });
      const input = `await (${run})(require("wpt"))`;
      const { logs, error } = (
        await cli(["run", "--json", "--timeout", "60", "-"], { home, input })
      ).json;
      const line = logs?.findLast(({ line }) => line.startsWith('{"total"'))?.line;
      const { total = 0, failed = 0, failures = [error?.message] } = JSON.parse(line ?? "{}");
      row.files++;
      row["did not run"] += Number(total === 0);
      row.subtests += total;
      row.passed += total - failed;
      if (only !== undefined && (failed > 0 || total === 0))
        console.log([`${path}: ${failed} of ${total}`, ...failures].join("\n    "));
    }
    row.rate = `${((100 * row.passed) / row.subtests).toFixed(1)}%`;
  }
  console.table(table);
});
