// Starts a small API with 20,000 orders, and answers a question about it with one snippet.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";

const cities = ["Lisbon", "Osaka", "Quito", "Tunis"];
const orders = Array.from({ length: 20_000 }, (_, id) => ({
  id,
  city: cities[(id * id + (id >> 3)) % 4],
  cents: 500 + ((id * 37) % 9000),
}));
const document = {
  openapi: "3.1.0",
  info: { title: "Shop", version: "1" },
  paths: {
    "/orders": { get: { operationId: "listOrders", summary: "List every order", responses: {} } },
  },
};
const api = createServer((request, response) => {
  response
    .setHeader("content-type", "application/json")
    .end(JSON.stringify(request.url === "/orders" ? orders : document));
});
await once(api.listen(0, "127.0.0.1"), "listening");

const snippet = `const orders: { city: string; cents: number }[] = await r.shop.listOrders();
const byCity = Object.groupBy(orders, (order) => order.city);
Object.entries(byCity).map(([city, list]) => ({ city, revenue: list.reduce((sum, o) => sum + o.cents, 0) / 100 }));`;
console.log(
  `The API's reply has ${JSON.stringify(orders).length} bytes. The agent sends this:\n\n${snippet}\n\nIt gets back:\n`,
);

const home = mkdtempSync(join(tmpdir(), "runcell-demo-"));
const binary = process.env.RUNCELL_BIN ?? join(import.meta.dirname, "../target/release/runcell");
const args = [
  "run",
  "--api",
  `shop=http://127.0.0.1:${api.address().port}/openapi.json`,
  "-e",
  snippet,
];
[process.exitCode] = await once(
  spawn(binary, args, { stdio: "inherit", env: { ...process.env, RUNCELL_HOME: home } }),
  "exit",
);
api.close();
rmSync(home, { recursive: true });
