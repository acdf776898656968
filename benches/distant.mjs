// Runs against an API behind TLS, with a round trip of 30 ms.
import { setTimeout as sleep } from "node:timers/promises";
import { distantApi } from "../tests/support/distant.mjs";
import { overStdio, row, timed } from "./support.mjs";

const ROUNDS = 7;
const parallel = "Promise.all(Array.from({ length: 20 }, () => r.far.ping()))";

async function session(protocol, readsDocs) {
  const { args, env } = await distantApi(protocol);
  const { call, child } = await overStdio(args, { env });
  await (readsDocs ? call("docs", { search: "ping" }) : call("run", { code: "1" }));
  await sleep(300);
  const times = [];
  for (const code of ["r.far.ping()", "r.far.ping()", parallel, parallel])
    times.push(await timed(() => call("run", { code })));
  child.kill();
  return times;
}

row("Milliseconds", "first call", "next run", "20 at once", "again");
for (const protocol of ["HTTP/1.1", "HTTP/2"]) {
  for (const readsDocs of [false, true]) {
    const all = [];
    for (let round = 0; round < ROUNDS; round++) all.push(await session(protocol, readsDocs));
    const medians = all[0].map(
      (_, at) => all.map((times) => times[at]).sort((a, b) => a - b)[ROUNDS >> 1],
    );
    row(`${protocol}, ${readsDocs ? "after" : "without"} docs`, ...medians);
  }
}
