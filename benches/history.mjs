// The history and the console with 100,000 runs.
import { once } from "node:events";
import { join } from "node:path";
import { test } from "node:test";
import { chromium } from "../tests/support/browser.mjs";
import { cli, folder, start } from "../tests/support/runcell.mjs";
import { sqlite } from "../tests/support/servers.mjs";
import { medians, overStdio, row } from "./support.mjs";

const CODE = `const open = [];
for (const id of [1, 2, 3]) open.push({ id, name: "customer " + id, total: id * 100 });
await r.workspace.list();
return open.filter((order) => order.total > 100);`;

/** Copies of one real record. One in fifty wrote, and the oldest alone has the word "needle". */
async function filled(count) {
  const home = folder();
  await cli(["run", "-e", CODE], { home });
  const copy = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ${count})
    INSERT INTO runs SELECT printf('run_%016x', i), org_id, principal_id, position - i * 1000000, seen_at,
      duration_ms, status, error_code, snippet, scheduled, calls_total, i % 50 = 0, sources, size, title,
      iif(i = ${count}, replace(detail, 'customer', 'needle'), detail) FROM n, runs`;
  await sqlite(join(home, "history.db"), copy);
  return home;
}

for (const count of [10_000, 100_000]) {
  test(`${count} runs`, async () => {
    const home = await filled(count);
    const agent = await overStdio([], { home });
    const filters = [{}, { writes: true }, { source: "none" }, { search: "needle", until: "1h" }];
    const list = (filter) => () =>
      agent.call("run", { code: `r.runs.list(${JSON.stringify(filter)})` });
    row(
      "list, those that wrote, an unused source, a word, ms",
      ...(await medians(9, filters.map(list))),
    );

    const opened = start(["console", "--no-browser"], { home });
    const tab = await (await chromium()).newPage();
    await tab.goto(String(await once(opened.stdout, "data")).trim());
    const shown = () => tab.getByRole("listitem").first().waitFor();
    await shown();
    const command = () => cli(["runs", "list"], { home });
    row(
      "the console's page, the command, ms",
      ...(await medians(9, [() => tab.reload().then(shown), command])),
    );
  });
}
