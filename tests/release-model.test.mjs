// Generated sequences of specs go to runcell and to @run402/release, which must agree.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import * as theirs from "@run402/release";
import { cli, folder, seeded } from "./support/runcell.mjs";

const SEQUENCES = Number(process.env.SEQUENCES ?? 1000);
const OURS_ALONE = ["MISSING_REQUIRED_SECRET", "WILDCARD_ROUTE_EXCLUDES_MUTATION_METHODS"];
const sha256 = (text) => createHash("sha256").update(text).digest("hex");
const texts = [
  "one",
  "two",
  "export default () => new Response('a')",
  "export default () => new Response('b')",
];
const ref = (text) => ({ sha256: sha256(text), size: text.length });
const files = [
  "index.html",
  "about.html",
  "a/index.html",
  "app.js",
  "app.0123abcd4567ef89.js",
  "logo.png",
];
const statements = [
  "SELECT 1",
  "DROP TABLE gone; CREATE TABLE gone (x text)",
  "CREATE TABLE IF NOT EXISTS t (x text)",
];

function generate({ pick, chance }, state, first) {
  const some = (items, odds = 0.5) => items.filter(() => chance(odds));
  const each = (keys, make) => Object.fromEntries(keys.map((key) => [key, make()]));
  const rarely = (bad, good) => (chance(0.02) ? pick(bad) : good);
  const fileSet = () =>
    each(some(files), () =>
      rarely(
        [
          { sha256: "xyz", size: 1 },
          { ...ref("one"), size: -1 },
        ],
        ref(pick(texts.slice(0, 2))),
      ),
    );
  const config = () => ({ timeoutSeconds: pick([1, 10]), memoryMb: 128 });
  const functions = () =>
    each(some(["api", "cron"]), () => ({
      runtime: rarely(["python"], "node22"),
      source: ref(pick(texts.slice(2))),
      config: config(),
    }));
  const route = (pattern) =>
    chance(0.6)
      ? {
          pattern: rarely(["api", "/a/*/b", "/a?b"], pattern),
          ...(chance(0.5) && { methods: rarely([[], ["BREW"]], pick([["GET"], ["POST", "GET"]])) }),
          target: { type: "function", name: pick(["api", "cron"]) },
        }
      : {
          pattern: pattern.replace("/*", "/page"),
          methods: pick([["GET"], ["GET", "HEAD"]]),
          target: { type: "static", file: pick(files.filter((file) => `/${file}` !== pattern)) },
        };
  const slices = {
    site: () => ({
      ...pick([
        () => ({ replace: fileSet() }),
        () => ({ patch: { put: fileSet(), delete: some(files, 0.2) } }),
      ])(),
      ...(chance(0.2) && {
        public_paths: pick([
          { mode: "implicit" },
          {
            mode: "explicit",
            replace: each(some(["/", "/start"]), () => ({ asset: pick(files) })),
          },
        ]),
      }),
    }),
    functions: () =>
      chance(0.6)
        ? { replace: functions() }
        : { patch: { set: functions(), delete: some(["api", "cron"], 0.2) } },
    secrets: () => ({
      require: some(["A_KEY", rarely(["lower case"], "B_KEY")]),
      delete: some(state.secrets.keys, 0.3),
    }),
    subdomains: () =>
      pick([
        { set: some(["one"]) },
        { add: some(["one", "two"]) },
        { remove: some(["one", "two"]) },
      ]),
    routes: () => ({
      replace: some(["/api/*", "/a/*", "/about", "/app.js", "/x"], 0.25).map(route),
    }),
    database: () => ({
      migrations: some([0, 1, 2]).map((at) => ({
        id: `m${at}`,
        sql: statements[at],
        checksum: sha256(statements[at]),
      })),
    }),
    i18n: () =>
      pick([
        null,
        {
          defaultLocale: rarely(["de"], "en"),
          locales: ["en", "es"],
          detect: rarely([["guess"]], ["cookie:lang"]),
        },
      ]),
  };
  const spec = Object.fromEntries(
    some(Object.keys(slices), first ? 0.5 : 0.3).map((name) => [name, slices[name]()]),
  );
  return { ...spec, ...rarely([{ colour: 1 }], {}) };
}

function predict(spec, from) {
  try {
    const parsed = theirs.parseReleaseSpec({ project: "p", ...spec });
    const to = theirs.materializeRelease({ spec: parsed, concreteBase: from });
    const names = (list, key) => list.map((entry) => entry[key]);
    // The package leaves this to its gateway.
    const isThere = ({ target }) =>
      target.name
        ? names(to.functions, "name").includes(target.name)
        : names(to.site.paths, "path").includes(target.file);
    if (!to.routes.entries.every(isThere)) return {};
    const diff = theirs.computeReleaseDiff(from, to, {
      plan_migrations: theirs.derivePlanMigrations(from, parsed),
    });
    return { to, warnings: theirs.deriveCoreWarnings({ from, to, diff, spec: parsed }) };
  } catch (error) {
    if (error instanceof TypeError) throw error;
    return { cause: error.message };
  }
}

const outline = (state, migrations) => ({
  site: state.site.paths.map(({ path, content_sha256, size_bytes }) => [
    path,
    content_sha256,
    size_bytes,
  ]),
  functions: state.functions.map(({ name, code_hash, timeout_seconds, memory_mb }) => [
    name,
    code_hash,
    timeout_seconds,
    memory_mb,
  ]),
  routes: state.routes.entries
    .map(({ pattern, methods, target }) =>
      JSON.stringify([pattern, methods?.toSorted() ?? null, target]),
    )
    .sort(),
  secrets: state.secrets.keys,
  subdomains: state.subdomains.names,
  locales: state.i18n?.locales,
  migrations: migrations.map(({ migration_id }) => migration_id).sort(),
});
const brief = (warnings) =>
  warnings
    .map(({ code, severity, requires_confirmation }) => [
      code.replace("RUN402_CORE_", ""),
      severity,
      requires_confirmation,
    ])
    .filter(([code]) => !OURS_ALONE.includes(code))
    .map(String)
    .sort();

test(`${SEQUENCES} sequences agree on validity, state and warnings`, async (t) => {
  const home = folder();
  const counts = { valid: 0, invalid: 0, codes: new Set() };
  for (let start = 0; start < SEQUENCES; start += 20) {
    const batch = Array.from({ length: 20 }, (_, at) => {
      const random = seeded((start + at) * 7919 + 1);
      let state = theirs.emptyPortableReleaseState();
      return [true, false, false].map((first) => {
        const spec = generate(random, state, first);
        const expected = predict(spec, state);
        const step = { spec, from: state, ...expected };
        state = expected.to ?? state;
        return step;
      });
    });
    const input = `
      const results = [];
      for (const specs of ${JSON.stringify(batch.map((steps) => steps.map(({ spec }) => spec)))}) {
        const p = r.project((await r.projects.provision({ name: "p" })).project_id);
        await p.sql("CREATE TABLE gone (x text)", [], { allow_write: true });
        await Promise.all(${JSON.stringify(texts)}.map((text, at) => p.assets.put("" + at, text)));
        for (const spec of specs) {
          results.push(await p.apply(spec, { allow_warnings: true, no_rehearse: true }).then(
            async ({ warnings }) => ({ warnings, state: await p.apply.getActiveRelease() }),
            ({ code, message }) => ({ code, message })));
        }
        await p.delete({ confirm: true });
      }
      results`;
    const { value, error } = (
      await cli(["run", "-", "--json", "--timeout", "120"], { home, input })
    ).json;
    assert.equal(error, undefined);
    for (const [at, expected] of batch.flat().entries()) {
      const actual = value[at];
      const where = `${JSON.stringify(expected.spec)} on ${JSON.stringify(outline(expected.from, []))}: ${actual.message} / ${expected.cause}`;
      assert.match(
        actual.code ?? "valid",
        expected.to ? /^valid$/ : /INVALID_SPEC|STATIC_IMMUTABLE_PATH_CHANGED/,
        where,
      );
      counts[expected.to ? "valid" : "invalid"]++;
      if (!expected.to) continue;
      assert.deepEqual(
        outline(actual.state, actual.state.migrations_applied),
        outline(expected.to, expected.to.migrations),
        where,
      );
      assert.deepEqual(
        brief(actual.warnings),
        brief(expected.warnings),
        `${brief(actual.warnings)} / ${brief(expected.warnings)} ${where}`,
      );
      for (const { code } of expected.warnings) counts.codes.add(code);
    }
  }
  t.diagnostic(
    `${counts.valid} valid specs, ${counts.invalid} invalid, ${counts.codes.size} kinds of warning`,
  );
  assert.ok(counts.valid > SEQUENCES && counts.invalid > SEQUENCES / 5 && counts.codes.size > 10);
});
