// Warnings for fields that a snippet reads and the replies do not have.
import assert from "node:assert/strict";
import { test } from "node:test";
import { cli, connect, folder, like } from "./support/runcell.mjs";
import { httpServer, openapi, operation, parameter } from "./support/servers.mjs";

const loan = (id) => ({
  id,
  status: id % 2 ? "out" : "back",
  due_at: "2026-05-01",
  reader: { name: `Reader ${id}`, phone: null },
  notes: {},
  books: [{ isbn: "1", page_count: 9 }],
  ...(id === 1500 && { fine: { cents: 20 } }),
});
const loans = Array.from({ length: 2000 }, (_, id) => loan(id));
const api = await httpServer(({ path, query, send }) => {
  if (path === "/motto") return send(200, "Read on", { "content-type": "text/plain" });
  if (path === "/large") return Array.from({ length: 30_000 }, (_, id) => loan(id));
  if (path === "/loans") return loans;
  if (path === "/echo") return JSON.parse(query.get("reply"));
  const isLast = query.has("cursor");
  return { shelves: [{ code: isLast ? "B" : "A" }], next_cursor: isLast ? null : "two" };
});
const object = (properties, rest) => ({ type: "object", properties, ...rest });
const declared = object({
  renewed: { type: "boolean" },
  notes: { type: "object", additionalProperties: true },
  reader: { anyOf: [object({ card: { type: "string" } }), { type: "null" }] },
  books: { type: "array", items: { additionalProperties: { type: "string" } } },
});
const content = { "application/json": { schema: { type: "array", items: declared } } };
const paths = {
  "/loans": { get: operation("loans", [], { responses: { 200: { content } } }) },
  "/shelves": { get: operation("shelves", [parameter("cursor", "query")]) },
  "/large": { get: operation("large") },
  "/echo": { get: operation("echo", [parameter("reply", "query")]) },
  "/motto": { get: operation("motto") },
};
const spec = `${folder({ "lib.json": openapi(api.origin, paths) })}/lib.json`;
const { run } = await connect(["--api", `lib=${spec}`]);
const START = "const all = await r.lib.loans(); const page = await r.lib.shelves();\n";

async function misread(code) {
  const { error, warnings = [] } = await run(START + code);
  assert.equal(error, undefined, code);
  return warnings.map(({ field }) => field).join(" ");
}

test("a warning has the field, its line, what was meant and what is there", async () => {
  const { value, warnings } = await run(`${START}all\n.filter((one) => one\n.dueAt).length`);
  assert.equal(value, 0);
  assert.deepEqual(warnings, [
    {
      code: "FIELD_NOT_FOUND",
      field: "dueAt",
      line: 4,
      message: "r.lib.loans()[] never had `dueAt`.",
      did_you_mean: ["due_at"],
      fields: ["id", "status", "due_at", "reader", "notes", "books"],
    },
  ]);
  const cases = [
    ["all[0].name", { did_you_mean: ["reader.name"] }],
    ["all[0].state", { did_you_mean: ["status"] }],
    ["page.items", { did_you_mean: ["shelves"] }],
    ["all.items", { message: "r.lib.loans() is an array, and has no `items`." }],
    ["(await r.lib.motto()).text", { message: "r.lib.motto() is text, and has no `text`." }],
  ];
  for (const [code, warning] of cases) like(await run(START + code), { warnings: [warning] });
});

test("each way to read a field is watched", async () => {
  const reads = [
    "all.map((one) => one['nope'])",
    "all.map((one) => one?.reader?.nope)",
    "all.map((one) => one.nope?.join() ?? '')",
    "all.map((one) => `${one.nope}`)",
    "all.map(({ nope = 0 }) => nope)",
    "all.map(({ reader: { nope: renamed } }) => renamed)",
    "all.reduce((sum, { nope }) => sum + nope, 0)",
    "all.map(function ({ nope }) { return nope })",
    "const show = async ({ nope } = {}, ...rest) => nope; await show(all[0])",
    "let n; for (const { nope } of all) n = nope",
    "let n; for (let i = 0; i < 9; i++) n = all[i].nope",
    "outer: for (const x of page.nope ?? []) continue outer",
    "const one = 1, { nope } = page",
    "const { nope } = await r.lib.shelves()",
    "const [, { nope }] = await Promise.all([r.lib.loans(), r.lib.shelves()])",
    "((await r.lib.shelves()).nope || []).map(String)",
    "[...(page.nope ?? [])]",
    "all.find((one) => one.id === 3)?.nope",
    "new Map(all.map((one) => [one.id, one])).get(3).nope",
    "page.shelves[0].nope",
    "all.toSorted((a, b) => a.nope - b.id)[0].id",
    "Object.keys(Object.groupBy(all, (one) => one.nope))",
    "all.filter((one) => one.nope === 1 || one.id < 0)",
    "all.map((one) => (one.nope ? one.id : 0))",
    "let n; for await (const shelf of r.paginate(r.lib.shelves)) n = shelf.nope",
    "(await r.lib.shelves({}, { response: true })).body.nope",
    "await r.lib.shelves().then((reply) => reply.nope)",
    "(await r.lib.large()).filter((one) => one.nope).length",
    "class View { text(one) { return one.nope } }; new View().text(page)",
    "(page as any)!.nope",
    "const sum = { nope: 0 }; for (const one of all) sum.nope += one.nope",
    "all.map((one) => ({ ...one, late: true })).filter((one) => one.nope).length",
    "all.map((one) => ({ ...one, id: 0 })).map((one) => ({ nope: one.nope })).length",
    "structuredClone(all).filter((one) => one.nope).length",
    "const by = (rows, key) => rows.map((row) => row[key] ?? 0); by(all, 'nope').length",
    "page.shelves.map((shelf) => shelf.code?.nope)",
    'CSV.parse("a,b\\n1,2").map((row) => row.nope)',
  ];
  for (const code of reads) assert.equal(await misread(code), "nope", code);
  assert.equal(await misread("all.map((one) => one.a ?? one.b ?? 0).length"), "a b");
});

test("a field that is declared, rare, assigned, fallen back from or not a reply's is no mistake", async () => {
  const reads = [
    "all.filter((one) => one.renewed || one.reader.card || one.books[0].anything).length",
    "all.filter((one) => one.fine?.cents).length",
    "all[0].fine",
    "all.map((one) => one.notes?.ticket ?? 0).length",
    "all.map((one) => one.reader.phone?.number).length",
    "for (const one of all) one.seen = (one.seen ?? 0) + 1",
    "const was = page.extra; Object.assign(page, { extra: 1 }); was",
    "delete page.shelves; page.shelves",
    "(page.items ?? page.data ?? page.shelves).map((shelf) => shelf.code)",
    "page.shelves ?? page.items",
    "(all.items || all).length",
    "(Array.isArray(all.items) ? all.items : all).length",
    "page.items !== undefined ? page.items : page.shelves",
    "all.map((one) => one.title ?? `Loan ${one.id}`).length",
    "const label = (x) => x.code; [label(all[0]), label(page.shelves[0])]",
    "const counts = {}; for (const one of all) counts[one.status] = 1; counts.lost",
    "all.map((one) => ({ id: one.id })).filter((one) => one.status).length",
    "all.map((one) => ({ ...one, ...(one.id < 0 && { odd: 1 }) })).filter((one) => one.odd).length",
    "let list; for (const key of ['items', 'shelves']) list ??= page[key]",
    "const key = all[0].status; [page[key], 'other']",
    "all.map((one) => one.status?.name ?? one.status).length",
    "if (page.error) throw new Error(page.error.message)",
    "'total' in page ? page.total : 0",
    "page.constructor.name + all.length + all[9999]?.id",
    "const { lib } = r; typeof lib.loans",
  ];
  for (const code of reads) assert.equal(await misread(code), "", code);
});

test("what replies often leave out is a mistake only if the reply says it another way", async () => {
  const cases = [
    [{ items: [] }, "next_cursor", ""],
    [{ items: [], has_more: false }, "nextPageToken", ""],
    [{ items: [], has_more: true }, "next_cursor", "next_cursor"],
    [{ items: [], meta: { next: "b" } }, "next_cursor", "next_cursor"],
    [{ items: [], page: 1 }, "cursor", "cursor"],
    [{ id: 1 }, "deleted_at", ""],
    [{ id: 1 }, "deleted", ""],
    [{ id: 1, closed_at: null }, "deleted_at", "deleted_at"],
    [{ id: 1, is_deleted: true }, "deleted_at", "deleted_at"],
    [{ extra: {} }, "extra.plan", ""],
    [{ metadata: { source: "web" } }, "metadata.plan", ""],
    [{ metadata: { name: "web" } }, "metadata.nmae", "nmae"],
    [{ by_status: { open: 2 } }, "by_status.lost", ""],
    [{ created_by: { login: "a" } }, "created_by.name", "name"],
  ];
  for (const [reply, path, field] of cases) {
    const code = `(await r.lib.echo({ reply: '${JSON.stringify(reply)}' })).${path} ?? 0`;
    assert.equal(await misread(code), field, code);
  }
});

test("a run that throws for a misread field says which, and so does the command", async () => {
  like(await run(`${START}page.data.map(String)`), {
    error: { code: "RUN_EXCEPTION", line: 2 },
    warnings: [{ field: "data", did_you_mean: ["shelves"] }],
  });
  const { stderr } = await cli(["run", "--api", `lib=${spec}`, "-e", `${START}all[0].state`]);
  assert.match(stderr, /^warning\[FIELD_NOT_FOUND\]: .*:2: .* Did you mean `status`\?$/m);
});

test("watched code does what Node does with it, to the words of its errors", async () => {
  const lead = `const seen = []; const o = { a: { n: 1, list: [1], self() { return this.n } }, get g() { seen.push("g"); return { x: 1 } } };
    const p = new Proxy({}, new Proxy({}, { get: (_, trap) => void seen.push(trap) }));`;
  const bodies = [
    "return [o.g.x, o.g.y, p.a, o.a.self(), (o.a.self)(), o?.a.self?.(), o.b?.c().d.e]",
    "for (const x of o.items) {}",
    "return [...o.a.items]",
    "return Math.max(...o.a.n)",
    "return o.a.list.nope()",
    "return o.a.list.map(String).nope.x",
    "return new o.a.Nope()",
    "return o.a.nope`x`",
    "return (o.items ?? o.a).map(String)",
    "const { x } = o.a.nope",
    "const [x] = o.a.n",
    "let x; ({ x } = o.a.nope)",
    "return (await o).items.length",
    "for (const x of (await o).items) {}",
    "return (({ x }) => x)(null)",
    "const f = ({ x }, { y } = {}, ...z) => [x, y, z]; return [f.name, f.length, f(o, undefined, 1)]",
    "function f({ a }, b) { return [arguments.length, a.n] } return [f.length, f(o)]",
    "const fs = []; for (const { n } of [o.a, { n: 2 }]) { const n2 = n; fs.push(() => n2) } return fs.map((f) => f())",
    "for (const q of [o]) for (var { n } of [q.a]) for (const x of q.a.list) seen.push(n + x)",
    "o.a.n++; [o.a.m] = [5]; o.a.k ??= 6; return [delete o.a.list, o.a.n, o.a.m, o.a.k]",
    "const f = () => (o.a ?? later.x).self(); const n = f(); const later = {}; return n",
    "let cache; const f = () => cache?.[key.id]; const n = f(); const key = {}; return [n]",
    "const order = []; const q = Promise.resolve(o); (async () => order.push((await q).a.n))(); q.then(() => order.push(2)); await q; return order",
    "const k = 'a', f = (x, k) => x[k]; return [o[k].n, p[k], (0, eval)(`(${f})`)(o, k).n]",
    "const k = 'nope'; for (const x of o[k]) {}",
    "function* g() { yield* o.a.n } return [...g()]",
    "const f = async ({ a }) => { for (const { n } of [a]) return (await a).n + [a].at(0).n + a.n }; return await (0, eval)(`(${f})`)(o)",
  ];
  for (const body of bodies) {
    const code = `${lead} try { return [await (async () => { ${body} })(), seen] } catch (e) { return e.message }`;
    const inNode = await new (async () => {}).constructor(code)();
    assert.deepEqual((await run(code)).value, JSON.parse(JSON.stringify(inNode)), body);
  }
});
