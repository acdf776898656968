import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { atEnd, cli, connect, eventually, execute, folder, like } from "./support/runcell.mjs";
import { httpServer, openapi, operation, parameter } from "./support/servers.mjs";
import { serve } from "./support/team.mjs";

const api = await httpServer(() => ({ ok: true }));
const document = openapi(api.origin, {
  "/first": { post: operation("first") },
  "/risky": { post: operation("risky", [parameter("who", "query")]) },
});
const home = (more = "") =>
  folder({
    "api.json": document,
    "runcell.toml": `[api.shop]\nspec = "api.json"\nwrites = true\n[policy]\nask = ["shop.risky"]\n${more}`,
  });
const code = "await r.shop.first(); await r.shop.risky({ who: 'Ada' }); 'done'";
const sent = () => api.requests.splice(0).map(({ url }) => url);
const both = ["/first", "/risky?who=Ada"];

test("a paused run stops its clock, and carries on without repeating a write", async () => {
  const agent = await connect([], { home: home() });
  const paused = await agent.run(code, 1);
  like(paused, { status: "paused", approval: { operation: "shop.risky" } });
  const { id } = paused.approval;
  like(await agent.error(`r.approvals.decide({ approval_id: "${id}", approve: true })`), {
    code: "RUN_UNKNOWN_MEMBER",
  });
  like(await agent.call("run", { resume: id }), { status: "paused" });
  like(await cli(["approvals", "list"], { home: agent.home }), { stdout: /Ada/ });
  await sleep(1100);
  like(await cli(["approvals", "approve", id], { home: agent.home }), { status: 0 });
  like([await agent.call("run", { resume: id }), sent()], [{ status: "ok", value: "done" }, both]);
});

test("the result of a paused run that set a secret is not stored as it is", async () => {
  const agent = await connect([], { home: home() });
  const { approval } = await agent.run(
    `await r.projects.provision(); await r.project().secrets.set("K", { value: "short" }); ${code}; "only-here"`,
  );
  await cli(["approvals", "approve", approval.id], { home: agent.home });
  like(
    [await agent.call("run", { resume: approval.id }), sent()],
    [{ value: "only-here", value_ref: null }, both],
  );
  like(await execute("grep", ["-r", "only-here", agent.home]), { status: 1 });
});

test("a rejected or expired call sends nothing", async () => {
  const agent = await connect([], { home: home("[approvals]\nexpire_seconds = 1") });
  const rejected = (await agent.run(code)).approval.id;
  await cli(["approvals", "reject", rejected], { home: agent.home });
  like(
    [await agent.call("run", { resume: rejected }), sent()],
    [{ error: { code: "APPROVAL_REJECTED" } }, ["/first"]],
  );
  const late = (await agent.run(code)).approval.id;
  await sleep(1200);
  like(await cli(["approvals", "approve", late], { home: agent.home }), { status: 1 });
  like(
    [await agent.call("run", { resume: late }), sent()],
    [{ error: { code: "APPROVAL_EXPIRED" } }, ["/first"]],
  );
});

test("a run whose server died is lost, with the calls that it made", async () => {
  const first = await connect([], { home: home() });
  const { id } = (await first.run(code)).approval;
  process.kill(first.pid, "SIGKILL");
  const second = await connect([], { home: first.home });
  const lost = await eventually(() =>
    second.call("run", { resume: id }).then((result) => result.error && result),
  );
  like(
    [lost, sent()],
    [{ error: { code: "RUN_LOST" }, calls: { 0: { path: "shop.first" } } }, ["/first"]],
  );
});

test("a client that can elicit is asked, on stdio and over HTTP", async () => {
  const [answers, capabilities] = [[], { elicitation: { form: {} } }];
  const answer = ({ params }) => (
    assert.match(params.message, /shop\.risky.*Ada/s),
    { action: answers.shift(), content: {} }
  );
  const local = await connect([], {
    home: home(),
    capabilities,
    prepare: (client) => client.setRequestHandler(ElicitRequestSchema, answer),
  });
  const server = await serve({ home: home() });
  const remote = new Client(
    { name: "tests", version: "1" },
    { capabilities, versionNegotiation: { mode: { pin: "2026-07-28" } } },
  );
  remote.setRequestHandler("elicitation/create", answer);
  const headers = { authorization: `Bearer ${(await server.token("admin", "acme")).token}` };
  await remote.connect(
    new StreamableHTTPClientTransport(new URL("/mcp", server.origin), { requestInit: { headers } }),
  );
  atEnd(() => remote.close());
  for (const client of [local.client, remote]) {
    const run = async () =>
      (await client.callTool({ name: "run", arguments: { code } })).structuredContent;
    answers.push("accept", "decline");
    like([await run(), sent()], [{ value: "done" }, both]);
    like([await run(), sent()], [{ error: { code: "APPROVAL_REJECTED" } }, ["/first"]]);
  }
});

test("on a server, only an admin of the org decides, and only the caller resumes", async () => {
  const server = await serve({ home: home() });
  const [owner, colleague, reader] = await Promise.all(
    [
      ["admin", "acme"],
      ["admin", "acme"],
      ["read-only", "acme"],
    ].map((role) => server.token(...role)),
  );
  const agent = await server.connect(owner.token);
  const { id } = (await agent.run(code)).approval;
  const approve = ({ token }) =>
    cli(["approvals", "approve", id, "--server", server.origin], { env: { RUNCELL_TOKEN: token } });
  like(
    [
      await approve(reader),
      await approve(await server.token("admin", "other")),
      await approve(colleague),
    ],
    [{ status: 1 }, { status: 1 }, { status: 0 }],
  );
  like(await (await server.connect(colleague.token)).call("run", { resume: id }), {
    error: { code: /NOT_FOUND/ },
  });
  like([await agent.call("run", { resume: id }), sent()], [{ value: "done" }, both]);
});
