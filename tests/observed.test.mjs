// The types that are learned from replies, where a source declares none.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { cli, connect, folder } from "./support/runcell.mjs";
import { httpServer, openapi, operation } from "./support/servers.mjs";
import { serve } from "./support/team.mjs";

const PRIVATE = /ingrid|tobias|zebra|example|20260|c0ffee|stock_feed/i;
const replies = {
  crew: {
    crew: [
      { id: 1, callsign: "zebra", ship: { name: "zebra" }, retired: null },
      { id: 2, callsign: "zebra", ship: null, medals: [3] },
    ],
    total: 2,
  },
  byAddress: { "ingrid@example.com": { role: "zebra" }, "tobias@example.com": { role: "zebra" } },
  byLogin: { scores: { ingrid: 3, tobias: 4 }, owner: { ingrid: { role: "zebra" } } },
  byDay: { total: 1, days: [{ date: "20260101", ingrid: 1 }], 20260102: true, c0ffee1: "" },
  wide: Object.fromEntries(
    Array.from({ length: 3000 }, (_, at) => [`name_${"xyz"[at % 3]}${at}`, { id: at }]),
  ),
  byJob: { zebra_sync: 1, zebra_load: 2, tobias: 3, stock_feed: 4 },
  byMember: { members: { ingrid: ["a"], tobias: "b" } },
  rows: [1, 2].map((id) => ({ id, name: "zebra", mrr: 1, größe: 2 })),
  declared: { id: 1, undeclared: true },
};
const api = await httpServer(({ path }) => replies[path.slice(1)]);
const replying = (schema) => ({
  responses: { 200: { content: { "application/json": { schema } } } },
});
const paths = Object.fromEntries(
  Object.keys(replies).map((name) => [`/${name}`, { get: operation(name) }]),
);
paths["/crew"].get = operation("crew", [], replying({ type: "object" }));
paths["/declared"].get = operation("declared", [], replying({ properties: { id: {} } }));
const flags = ["--api", `s=${folder({ "s.json": openapi(api.origin, paths) })}/s.json`];
const callAll = `await Promise.all(${JSON.stringify(Object.keys(replies))}.map((n) => r.s[n]())); 0`;

test("docs show the type of the replies so far, marked as observed", async () => {
  const { run, call } = await connect(flags);
  const found = async () => (await call("docs", { search: "crew" })).text;
  assert.match(await found(), /Promise<\{ \[key: string\]: any \}>/);
  await run(callAll);
  const type =
    "/* observed */ { crew: ({ id: number; callsign: string; ship: { name: string } | null; retired?: any; medals?: number[] })[]; total: number }";
  assert.ok((await found()).includes(type), await found());
  assert.match((await call("docs", { topic: "s.crew" })).text, /was observed in earlier replies/);
  assert.doesNotMatch((await call("docs", { topic: "s.declared" })).text, /observed|undeclared/);
});

test("they outlast the process, and hold no value and no key that is data", async () => {
  const home = folder();
  await cli(["run", ...flags, "-e", callAll], { home });
  const { stdout: types } = await cli(["types", ...flags], { home });
  assert.match(types, /observed \*\/ \{\s+crew: /);
  assert.match(types, /observed \*\/ \{ \[key: string\]: \{\s+role: string;/);
  assert.match(types, /scores: \{ \[key: string\]: number \}/);
  assert.match(types, /mrr: number;\s+"größe": number;/);
  const entries = readdirSync(join(home, "cache"), { recursive: true, withFileTypes: true });
  const files = entries.filter((entry) => entry.isFile());
  assert.equal(files.length, 8);
  for (const { parentPath, name } of files) {
    const text = readFileSync(join(parentPath, name), "utf8");
    assert.doesNotMatch(text, PRIVATE);
    assert.ok(text.length <= 32 << 10);
  }
});

test("one org learns nothing from another's replies", async () => {
  const home = folder({ "s.json": openapi(api.origin, paths) });
  const server = await serve({ home, config: '[api.s]\nspec = "s.json"\norgs = ["a", "b"]' });
  const member = async (org) => server.connect((await server.token("admin", org)).token);
  const members = [await member("a"), await member("a"), await member("b")];
  await members[0].run("r.s.crew()");
  const pages = await Promise.all(members.map((one) => one.call("docs", { topic: "s.crew" })));
  assert.deepEqual(
    pages.map(({ text }) => text.includes("callsign")),
    [true, true, false],
  );
});
