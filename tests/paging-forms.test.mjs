// r.paginate beyond one list's style: its explicit form, fetching ahead, tools, and lists that move.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, folder, like } from "./support/runcell.mjs";
import {
  body,
  httpServer,
  mcpServer,
  openapi,
  operation,
  parameter,
  readTool,
  text,
} from "./support/servers.mjs";

const range = (from, to) => Array.from({ length: Math.max(to - from, 0) }, (_, at) => from + at);
const rows = (from, count = 10, length = 35) =>
  range(+from, Math.min(+from + count, length)).map((id) => ({ id }));
const load = { now: 0, most: 0, refused: 0 };
let open = [];

async function slowPage(query) {
  load.most = Math.max(load.most, ++load.now);
  await sleep(query.get("offset") % 30 === 0 ? 30 : 5);
  load.now--;
  return { items: rows(query.get("offset") ?? 0, 10, 400), total: 400 };
}

const api = await httpServer(({ path, query, send, body: sent }) => {
  const at = Number(query.get("offset") ?? query.get("seek") ?? 0);
  const page = Number(query.get("page") ?? 1);
  const routes = {
    "/odd": () =>
      send(
        200,
        { found: rows(at), tags: [{ id: "t" }], onward: at + 10 < 35 ? at + 10 : null },
        { "x-then": at + 10 },
      ),
    "/pets": () => ({ cats: rows(at), dogs: rows(0, 2) }),
    "/counted": () => slowPage(query),
    "/limited": () =>
      load.now >= 2 ? (load.refused++, send(429, {}, { "retry-after": "0" })) : slowPage(query),
    "/linked": async () => {
      const link = (number, rel) => `</linked?page=${number}>; rel=${rel}`;
      const { items } = await slowPage(new URLSearchParams({ offset: (page - 1) * 10 }));
      send(200, items, page < 40 && { link: `${link(page + 1, "next")}, ${link(40, "last")}` });
    },
    "/search": () =>
      rows(JSON.parse(sent).paging?.offset ?? 0).filter(() => JSON.parse(sent).q === "x"),
    "/chat": () =>
      rows(Math.max((query.get("before") ?? 35) - 10, 0), 10, +(query.get("before") ?? 35)).filter(
        ({ id }) => id > (query.get("after") ?? -1),
      ),
    "/timed": () => (query.has("before") ? [] : rows(100, 10, 200).reverse()),
    "/open": () => open.slice(at, at + 10),
    "/close": () => (open = open.filter(({ id }) => id !== +query.get("id"))),
    "/stored": () => ({ items: [1], next: query.get("next") }),
    "/events": () => ({ events: rows(0), total: 35, next_page: "/events/next?seek=10" }),
    "/events/next": () => ({
      events: rows(at),
      total: 35,
      next_page: at < 30 ? `/events/next?seek=${at + 10}` : null,
    }),
    "/tasks": () => {
      const from = Number(query.get("from") ?? 3);
      return { results: [{ uid: from }], total: 4, from, next: from > 0 ? from - 1 : null };
    },
    "/either": () => ({ hits: rows((page - 1) * 10), page, totalPages: 4 }),
    "/pending": () => ({ status: "pending" }),
    "/plain": () => ({ items: rows(+query.get("page") * 10) }),
  };
  return routes[path]?.();
});
const numbers = (...names) => names.map((name) => parameter(name, "query", { type: "integer" }));
const lists = {
  odd: ["seek"],
  pets: ["offset"],
  counted: ["offset"],
  limited: ["offset"],
  linked: ["page"],
  chat: ["after", "before"],
  timed: ["before", "limit"],
  open: ["offset"],
  plain: [],
  tasks: ["from"],
  either: ["offset", "page"],
  pending: [],
};
const paths = {
  ...Object.fromEntries(
    Object.entries(lists).map(([name, takes]) => [
      `/${name}`,
      { get: operation(name, numbers(...takes)) },
    ]),
  ),
  "/search": {
    post: operation(
      "search",
      [],
      body({ properties: { q: {}, paging: { properties: { offset: { type: "integer" } } } } }),
    ),
  },
  "/events": { post: operation("events", [], body({})) },
  "/events/next": { get: operation("moreEvents", numbers("seek")) },
  "/close": { post: operation("close", numbers("id")) },
  "/stored": {
    get: operation("stored", [parameter("next", "query", { enum: ["/keys", "/stored/1"] })]),
  },
  "/stored/{id}": { get: operation("hidden") },
};
const tools = await mcpServer({
  tools: () => [
    readTool("byCursor", { cursor: { type: "string" } }),
    readTool("byBlocks", { offset: { type: "integer" } }),
    readTool("byUrl", { page: { type: "integer" } }),
    readTool("users", { content: {}, structuredContent: {} }),
  ],
  call: ({ name, arguments: { cursor = "c0", offset = 0, page = 1, ...result } }) => {
    if (name === "users") return { content: [], ...result };
    if (name === "byBlocks")
      return { content: rows(offset, 10, 31).map((item) => text(JSON.stringify(item))) };
    const from = name === "byUrl" ? (page - 1) * 10 : +cursor.slice(1);
    const next =
      name === "byUrl"
        ? { next: `https://upstream.test/x?page=${page + 1}` }
        : { nextCursor: `c${from + 10}` };
    return { content: [], structuredContent: { rows: rows(from), ...(from + 10 < 35 && next) } };
  },
});
const { value, error, run } = await connect([], {
  home: folder({ "a.json": openapi(api.origin, paths) }),
  config: `[api.a]\nspec = "a.json"\nwrites = true\n[mcp.m]\nurl = "${tools.origin}"\n[policy]\nread = ["a.search", "a.events"]\ndeny = ["a.hidden"]`,
});
const ids = (list) => `(await Array.fromAsync(r.paginate(${list}))).map((item) => item.id)`;

test("what it cannot tell is an error that shows the explicit form, which then works", async () => {
  like(await error(ids("r.a.odd")), {
    message:
      /r\.paginate\(op, args, \{ items: \(page\) => …, next: \(page, args\) => nextArgs \| undefined \}\)/,
  });
  const next = "next: (page, args) => page.onward && { ...args, seek: page.onward }";
  assert.deepEqual(
    await value(ids(`r.a.odd, {}, { items: (page) => page.found, ${next} }`)),
    range(0, 35),
  );
  const byHeader = "next: ({ headers, body }) => body.onward && { seek: +headers['x-then'] }";
  assert.deepEqual(
    await value(
      ids(`r.a.odd, {}, { response: true, items: ({ body }) => body.found, ${byHeader} }`),
    ),
    range(0, 35),
  );
});

test("either half of the explicit form is enough", async () => {
  assert.deepEqual(await value(ids("r.a.pets, {}, { items: (page) => page.cats }")), range(0, 35));
  const next = "next: (page, { offset = 0 }) => offset < 20 && { offset: offset + 10 }";
  assert.deepEqual(await value(ids(`r.a.counted, { ${next} }`)), range(0, 30));
});

test("a mistake in the explicit form is an error, and no endless loop", async () => {
  like(
    await error(
      ids("r.a.odd, {}, { items: (page) => page.found, next: (page) => ({ seek: page.onward }) }"),
    ),
    { message: /Return undefined at the end/ },
  );
  like(await error(ids("r.a.odd, {}, { items: (page) => page.rows, next() {} }")), {
    message: /The page has: found, tags/,
  });
  like(await error(ids("r.a.close, {}, { items: (page) => page, next() {} }")), {
    message: /takes only reads\.$/,
  });
});

test("a position is found in a body, among the options, and before the first item", async () => {
  assert.deepEqual(await value(ids("r.a.search, { body: { q: 'x' } }")), range(0, 35));
  assert.deepEqual(await value(ids("r.a.plain, {}, { query: { page: 0 } }")), range(0, 35));
  assert.deepEqual(
    (await value(ids("r.a.chat"))).sort((a, b) => a - b),
    range(0, 35),
  );
});

test("a `before` that takes a time is not mistaken for the end", async () => {
  like(await error(ids("r.a.timed")), { message: /`before` could be a position/ });
});

test("a tool's list is paged as an operation's is", async () => {
  assert.deepEqual(await value(ids("r.m.byCursor")), range(0, 35));
  assert.deepEqual(await value(ids("r.m.byBlocks")), range(0, 31));
  assert.deepEqual(await value(ids("r.m.byUrl")), range(0, 35));
});

test("a tool's list of one is that item, or an error, and never an array inside it", async () => {
  const lone = (item) => `r.m.users, ${JSON.stringify({ content: [text(JSON.stringify(item))] })}`;
  assert.deepEqual(await value(ids(lone({ id: 7 }))), [7]);
  assert.deepEqual(await value(ids(lone({ id: 7, name: "ann" }))), [7]);
  for (const item of [
    { id: 7, items: [{ id: 1 }] },
    { name: "ann", tags: ["a"] },
    { id: 7, tags: [] },
  ]) {
    like(await error(ids(lone(item))), { message: /may be a list's only item/ });
  }
  assert.deepEqual(await value(ids(lone({ id: 7, users: [{ id: 1 }] }))), [1]);
});

test("a tool's JSON is paged where it comes as text under `result`", async () => {
  const structuredContent = { result: JSON.stringify(rows(0, 3)) };
  assert.deepEqual(
    await value(ids(`r.m.users, ${JSON.stringify({ structuredContent })}`)),
    [0, 1, 2],
  );
});

test("a reply that shows no sign of a list is no empty list", async () => {
  like(await error(ids("r.a.pending")), { message: /returned no list/ });
});

test("a POST's later pages may be a GET of their own", async () => {
  assert.deepEqual(await value(ids("r.a.events, { body: { kind: 'x' } }")), range(0, 35));
  like(api.requests.at(-1), { method: "GET", body: "" });
});

test("a `next` that counts down is an id, and the reply picks between offset and page", async () => {
  assert.deepEqual(
    await value("(await Array.fromAsync(r.paginate(r.a.tasks))).map((task) => task.uid)"),
    [3, 2, 1, 0],
  );
  assert.deepEqual(await value(ids("r.a.either")), range(0, 35));
});

test("with a total it fetches up to eight pages at once, each once, and gives them in order", async () => {
  for (const list of ["r.a.counted", "r.a.linked"]) {
    load.most = 0;
    const result = await run(`${ids(list)}.join()`);
    like(result, { value: range(0, 400).join(), calls_total: 40 });
    assert.ok(load.most > 4 && load.most <= 8, `${list}: ${load.most} at once`);
  }
});

test("it backs off when the source says 429", async () => {
  assert.equal(await value(`${ids("r.a.limited")}.join()`), range(0, 400).join());
  assert.ok(load.refused > 0 && load.refused < 12, `${load.refused} were refused`);
});

test("it stops at break, and leaves no call without an outcome", async () => {
  for (const [last, most] of [
    [3, 1],
    [55, 13],
  ]) {
    const before = api.requests.length;
    const { calls, calls_total: total = calls.length } = await run(
      `for await (const { id } of r.paginate(r.a.counted)) if (id === ${last}) break`,
    );
    assert.ok(total <= most && calls.every((call) => call.ok), JSON.stringify(calls));
    assert.equal(api.requests.length - before, total);
  }
});

test("a loop whose writes move the pages is stopped, and one whose writes do not goes on", async () => {
  const loop = (id) =>
    `let n = 0; for await (const row of r.paginate(r.a.open)) { await r.a.close({ id: ${id} }); n++ } n`;
  open = rows(0, 35);
  assert.equal(await value(loop(-1)), 35);
  like(await error(loop("row.id")), { message: /items would be missed|does not seem to count/ });
});

test("a link in a body cannot lead to another path, or to an operation that is denied", async () => {
  const before = api.requests.length;
  like(await error(ids("r.a.stored, { next: '/keys' }")), { message: /no link to the same list/ });
  like(await error(ids("r.a.stored, { next: '/stored/1' }")), { code: "POLICY_DENIED" });
  assert.equal(api.requests.length - before, 2);
});
