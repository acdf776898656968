// Mixed runs, hostile ones among them, while cells and the zygote are killed. RUNS and KILL_EVERY_MS set how many.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { descendants, folder, megabytes, seeded } from "../tests/support/runcell.mjs";
import { httpServer, openapi, operation } from "../tests/support/servers.mjs";
import { overStdio, row } from "./support.mjs";

const runs = Number(process.env.RUNS ?? 100_000);
// Each: how often in 10,000, the code, and the outcome.
const kinds = [
  [6000, "globalThis.left ??= 0; if (left++) throw 1", "ok"],
  [2000, "await Promise.all([r.api.get(), r.api.get()])", "ok"],
  [500, "Array.from({ length: 2000 }, (_, id) => ({ id }))", "ok"],
  [300, "for (let i = 0; i < 600; i++) console.log(i)", "ok"],
  [300, "r.api.got()", "RUN_UNKNOWN_MEMBER"],
  [300, "let (", "RUN_SYNTAX_ERROR"],
  [300, "await new Promise(() => {})", "RUN_EXCEPTION"],
  [200, "const a = {}; a.a = a; a", "RUN_VALUE_NOT_SERIALIZABLE"],
  [40, "const f = () => f() + 1; f()", "RUN_EXCEPTION"],
  [30, "(".repeat(20_000), "RUN_SYNTAX_ERROR"],
  [15, "new Uint8Array(2 ** 31).fill(1)", "RUN_MEMORY_EXCEEDED"],
  [13, "const a = []; for (;;) a.push(new Array(1e5).fill(1))", "RUN_MEMORY_EXCEEDED"],
  [2, "for (;;);", "RUN_TIMEOUT"],
].flatMap(([often, ...kind]) => Array(often).fill(kind));

test(`${runs} runs`, async () => {
  const api = await httpServer(() => ((api.requests.length = 0), { ok: true }));
  const home = folder({
    "api.json": openapi(api.origin, { "/": { get: operation("get") } }),
    "runcell.toml": '[api.api]\nspec = "api.json"',
  });
  const [agent, random] = [await overStdio([], { home }), seeded(8)];
  const { pid } = agent.child;
  let [kills, crashed] = [0, 0];
  const samples = [];
  row("after runs", "MB", "files", "processes");
  for (let part = 1; part <= 5; part++) {
    const killer = setInterval(
      () => {
        const victim = random.pick(descendants(pid));
        try {
          kills += process.kill(victim.pid, "SIGKILL");
        } catch {
          // It ended by itself first.
        }
      },
      Number(process.env.KILL_EVERY_MS ?? 200),
    );
    let left = runs / 5;
    const client = async () => {
      while (left-- > 0) {
        const [code, expected] = random.pick(kinds);
        const { error } = await agent.attempt("run", {
          code,
          timeout_seconds: expected === "RUN_TIMEOUT" ? 1 : 30,
        });
        if (error?.code === "RUN_CRASHED") crashed++;
        else assert.equal(error?.code ?? "ok", expected, error?.message);
      }
    };
    await Promise.all([client(), client(), client(), client()]).finally(() =>
      clearInterval(killer),
    );
    await agent.call("run", { code: "1" });
    await sleep(300);
    samples.push([
      megabytes(pid, "RssAnon"),
      readdirSync(`/proc/${pid}/fd`).length,
      descendants(pid).length,
    ]);
    row(`${(part * runs) / 5}`, ...samples.at(-1));
  }
  row("kills, and runs that ended in RUN_CRASHED", `${kills}`, `${crashed}`);
  assert.ok(samples[4].every((figure, at) => figure <= samples[0][at] * 1.25 + 4));
});
