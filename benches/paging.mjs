// Times r.paginate beside a hand-written loop, against a service that takes 20 ms and one that takes none.
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { folder } from "../tests/support/runcell.mjs";
import { httpServer, openapi, operation, parameter } from "../tests/support/servers.mjs";
import { medians, overStdio, row } from "./support.mjs";

const PAGE = 100;
const order = (id) => ({
  id,
  status: "open",
  total: id * 1.37,
  customer: { name: `Customer ${id}` },
});

test("paging", async () => {
  const pages = Array.from({ length: 500 }, (_, page) =>
    JSON.stringify(Array.from({ length: PAGE }, (_, at) => order(page * PAGE + at))),
  );
  const api = await httpServer(async ({ query, send }) => {
    if (query.get("delay") > 0) await sleep(Number(query.get("delay")));
    send(
      200,
      `{"total":${query.get("n") * PAGE},"items":${pages[(query.get("offset") ?? 0) / PAGE] ?? "[]"}}`,
    );
  });
  const parameters = ["n", "delay", "offset"].map((name) =>
    parameter(name, "query", { type: "integer" }),
  );
  const document = openapi(api.origin, { "/orders": { get: operation("list", parameters) } });
  const { call } = await overStdio(["--api", `a=${folder({ "a.json": document })}/a.json`]);
  row("ms", "r.paginate", "by hand", "ratio");
  for (const [n, delay] of [
    [50, 20],
    [50, 0],
    [500, 0],
  ]) {
    const args = `n: ${n}, delay: ${delay}`;
    const loops = [
      `let sum = 0; for await (const order of r.paginate(r.a.list, { ${args} })) sum += order.total; sum`,
      `let sum = 0; for (let page = 0; page < ${n}; page++) for (const order of (await r.a.list({ ${args}, offset: page * ${PAGE} })).items) sum += order.total; sum`,
    ];
    const [paged, byHand] = await medians(
      9,
      loops.map((code) => () => call("run", { code })),
    );
    row(`${n} pages at ${delay} ms`, paged, byHand, paged / byHand);
  }
});
