// A real Gitea, through its own Swagger document.
import assert from "node:assert/strict";
import { test } from "node:test";
import { connect, eventually, execute, like, write } from "./support/runcell.mjs";
import { daemon, freePort, tool, unprivileged } from "./support/servers.mjs";

test("one snippet fills a repository and pages it back, and only with leave to write", async () => {
  const [options, port] = [unprivileged(), await freePort()];
  const origin = `http://127.0.0.1:${port}`;
  write(options.cwd, {
    "app.ini": `WORK_PATH = ${options.cwd}
      [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = ${port}\nROOT_URL = ${origin}/\nDISABLE_SSH = true\nOFFLINE_MODE = true
      [database]\nDB_TYPE = sqlite3\nPATH = ${options.cwd}/gitea.db\nSQLITE_JOURNAL_MODE = WAL
      [security]\nINSTALL_LOCK = true\n[cron.update_checker]\nENABLED = false\n`.replace(
      /^ +/gm,
      "",
    ),
  });
  await execute("chmod", ["666", `${options.cwd}/app.ini`]);
  const gitea = async (words) => {
    const result = await execute(
      tool("gitea"),
      ["-c", `${options.cwd}/app.ini`, ...words.split(" ")],
      options,
    );
    assert.equal(result.status, 0, result.stdout + result.stderr);
    return result.stdout.trim();
  };
  await gitea("migrate");
  await gitea(
    "admin user create --username tester --random-password --email tester@example.com --must-change-password=false",
  );
  const TOKEN = await gitea(
    "admin user generate-access-token --username tester --scopes all --raw",
  );
  daemon(tool("gitea"), ["-c", `${options.cwd}/app.ini`, "web"], options);
  await eventually(async () => (await fetch(`${origin}/api/healthz`)).ok, 60);

  const settings = {
    config: `[api.git]\nspec = "${origin}/swagger.v1.json"\nheaders = { Authorization = "token \${TOKEN}" }`,
    env: { TOKEN },
  };
  const [reader, writer] = [
    await connect([], settings),
    await connect(["--allow-writes"], settings),
  ];
  const fill = `const at = { owner: "tester", repo: "notes" };
    await r.git.createCurrentUserRepo({ body: { name: at.repo } });
    for (let n = 1; n <= 120; n++) await r.git.issueCreateIssue({ ...at, body: { title: "Issue " + n } });
    const titles = new Set();
    for await (const issue of r.paginate(r.git.issueListIssues, { ...at, limit: 25 })) titles.add(issue.title);
    titles.size`;
  like(await reader.error(fill), { code: "WRITE_NOT_ALLOWED" });
  assert.deepEqual(await reader.value("r.git.userCurrentListRepos()"), []);
  like(await writer.run(fill, 100), { value: 120, calls_total: 126 });

  const remove = (options) => `r.git.repoDelete({ owner: "tester", repo: "notes" }, ${options})`;
  like(await writer.error(remove("{}")), { code: "CONFIRM_REQUIRED" });
  assert.equal(await writer.value(remove("{ confirm: true }")), null);
  like(await reader.error('r.git.repoGet({ owner: "tester", repo: "notes" })'), {
    code: "HTTP_404",
  });
});
