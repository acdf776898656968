// r.paginate against lists that page in each of the usual ways.
import assert from "node:assert/strict";
import { test } from "node:test";
import { connect, folder, like } from "./support/runcell.mjs";
import { httpServer, openapi, operation, parameter } from "./support/servers.mjs";

const slice = (size, from) =>
  Array.from({ length: size }, (_, id) => ({ id })).slice(from, from + 10);
const number = { type: "integer" };
/** Each list's parameter, its schema, and its reply for a list of `size` at a value of that parameter. */
const lists = {
  offset: ["offset", number, (size, at = 0) => slice(size, +at)],
  skip: [
    "$skip",
    { anyOf: [number, { type: "null" }] },
    (size, at = 0) => ({ warnings: [], value: slice(size, +at) }),
  ],
  fromOne: ["page", number, (size, at = 1) => slice(size, (at - 1) * 10)],
  fromZero: ["page", number, (size, at = 0) => slice(size, at * 10)],
  declared: [
    "page",
    { ...number, default: 1 },
    (size, at = 1) => ({ data: slice(size, (at - 1) * 10), meta: { total: size } }),
  ],
  clamped: [
    "page",
    number,
    (size, at = 1) => slice(size, (Math.min(at, Math.ceil(size / 10) || 1) - 1) * 10),
  ],
  gone: [
    "page",
    number,
    (size, at = 1) => (at > 1 && (at - 1) * 10 >= size ? 404 : slice(size, (at - 1) * 10)),
  ],
  refused: [
    "offset",
    number,
    (size, at = 0) => (at > 0 && at >= size && size !== 20 ? 400 : slice(size, +at)),
  ],
  signed: [
    "page",
    number,
    (size, at = 1) =>
      slice(size, (at - 1) * 10).map((item) => ({ ...item, url: api.requests.length })),
  ],
  lateStart: [
    "offset",
    number,
    (size, at) =>
      at
        ? {
            errors: [],
            items: slice(size, at - 1),
            has_more: +at + 9 < size,
            next_offset: +at + 10,
          }
        : { errors: [], items: [], has_more: true, next_offset: 1 },
  ],
  tickets: [
    "page",
    number,
    (size, at = 1) => ({
      users: size ? slice(50, 0).concat(slice(50, 10)) : [],
      tickets: slice(size, (at - 1) * 10),
    }),
  ],
  included: [
    "offset",
    number,
    (size, at = 0) => ({ included: slice(50, 0), data: slice(size, +at) }),
  ],
  fromOneOffset: ["offset", number, (size, at = 1) => slice(size, at - 1)],
  ownTotal: [
    "offset",
    number,
    (size, at = 0) => ({ items: slice(size, +at), total: slice(size, +at).length }),
  ],
  ignored: ["offset", number, (size) => Array.from({ length: size }, (_, id) => ({ id }))],
  token: [
    "offset",
    { type: "string" },
    (size, at = "t0") => ({
      records: slice(size, +at.slice(1)),
      ...(+at.slice(1) + 10 < size && { offset: `t${+at.slice(1) + 10}` }),
    }),
  ],
};
const odd = {
  alike: [
    "offset",
    number,
    (size, at = 0) => ({ items: slice(size, +at).map(() => "same"), total: size }),
  ],
  deaf: ["offset", number, (size) => ({ items: slice(size, 0), total: size })],
  capped: ["offset", number, (size, at = 0) => (at >= 20 ? 400 : slice(size, +at))],
  uniform: ["offset", number, (size, at = 0) => slice(size, +at).map(() => ({ state: "open" }))],
  filtered: ["offset", number, (size, at = 0) => slice(size, +at).filter(({ id }) => id % 3)],
  sentry: [
    "cursor",
    number,
    (size, at = 0) => [
      slice(size, +at),
      {
        link: `</sentry?n=${size}&cursor=${+at + 10}>; rel="next"; results="${+at + 10 < size}"`,
      },
    ],
  ],
  ranged: ["cursor", {}, (size) => [slice(size, 0), { "content-range": `items 0-9/${size}` }]],
  two: ["offset", number, (size) => ({ cats: slice(size, 0), dogs: slice(size, 0) })],
  columns: ["offset", number, () => ({ ids: ["a"], documents: ["text"], scores: [1] })],
  failing: [
    "offset",
    number,
    (size, at = 0) => (at > 0 ? { ok: false, error: "ratelimited" } : { items: slice(size, 0) }),
  ],
  miscounted: ["offset", number, (size, at = 0) => ({ items: slice(size, at * 10), total: size })],
  continued: ["continue", {}, (size) => ({ items: slice(size, 0), metadata: { continue: "a" } })],
  restless: [
    "page",
    number,
    (size, at = 1) => slice(size, (at - 1) * 10).map(() => api.requests.length),
  ],
  cursor: [
    "cursor",
    { type: "string" },
    (size) => ({
      members: slice(size, 0),
      response_metadata: { next_cursor: size > 10 ? "a" : "" },
    }),
  ],
};
const api = await httpServer(({ path, query, send }) => {
  const [name, , reply] = lists[path.slice(1)] ?? odd[path.slice(1)];
  const answer = reply(Number(query.get("n")), query.get(name) ?? undefined);
  if (Array.isArray(answer[0])) return send(200, ...answer);
  return typeof answer === "number" ? send(answer, {}) : answer;
});
const paths = Object.entries({ ...lists, ...odd }).map(([id, [name, schema]]) => [
  `/${id}`,
  { get: operation(id, [parameter("n", "query", number), parameter(name, "query", schema)]) },
]);
const source = [
  "--api",
  `a=${folder({ "api.json": openapi(api.origin, Object.fromEntries(paths)) })}/api.json`,
];
const agent = await connect(source);
const ids = (list, args) =>
  `(await Array.fromAsync(r.paginate(r.a.${list}, ${JSON.stringify(args)}))).map((item) => item.id)`;
const range = (from, to) => Array.from({ length: to - from }, (_, at) => from + at);

test("every item comes once, whatever the list's length", async () => {
  for (const list of Object.keys(lists)) {
    // One full page that comes again and again may be all, or the parameter may do nothing.
    const doubtful = { clamped: [10], ignored: [10, 20] }[list] ?? [];
    for (const size of doubtful)
      like(await agent.error(ids(list, { n: size })), { message: /same full page/ });
    for (const size of [0, 1, 10, 11, 20, 27].filter((size) => !doubtful.includes(size)))
      assert.deepEqual(
        await agent.value(ids(list, { n: size })),
        range(0, size),
        `${list} of ${size}`,
      );
  }
});

test("it starts where the arguments say", async () => {
  assert.deepEqual(await agent.value(ids("offset", { n: 27, offset: 5 })), range(5, 27));
  assert.deepEqual(await agent.value(ids("declared", { n: 35, page: 2 })), range(10, 35));
  assert.deepEqual(await agent.value(ids("fromZero", { n: 27, page: 0 })), range(0, 27));
});

test("rows that are alike, filtered after paging, or linked past their end", async () => {
  for (const list of ["alike", "uniform"])
    assert.equal((await agent.value(ids(list, { n: 30 }))).length, 30);
  assert.deepEqual(
    await agent.value(ids("filtered", { n: 47 })),
    range(0, 47).filter((id) => id % 3),
  );
  assert.deepEqual(await agent.value(ids("sentry", { n: 27 })), range(0, 27));
  assert.match((await agent.error("r.paginate(r.a.offset)")).message, /Array\.fromAsync/);
});

test("a direct tool says that its source has more", async () => {
  const direct = await connect([...source, "--tools", "direct"]);
  const results = [
    await direct.call("a_sentry", { n: 27 }),
    await direct.call("a_sentry", { n: 3 }),
  ];
  assert.deepEqual(
    results.map((result) => result.source_has_more),
    [true, undefined],
  );
});

test("a list that it cannot follow is an error, and not a wrong one", async () => {
  assert.deepEqual(await agent.value(ids("cursor", { n: 3 })), range(0, 3));
  const causes = {
    capped: /400/,
    restless: /first page as `page`/,
    two: /several lists: cats, dogs/,
    columns: /several lists: ids, documents, scores/,
    failing: /an error in place/,
  };
  for (const list of ["cursor", "deaf", "ranged", "miscounted", "continued"])
    causes[list] = /has more items/;
  for (const [list, message] of Object.entries(causes)) {
    assert.match((await agent.error(ids(list, { n: 27 }))).message, message);
  }
});
