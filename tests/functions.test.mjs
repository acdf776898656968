// A function's bodies stream, and each request starts from its own copy of the loaded modules.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import zlib from "node:zlib";
import {
  atEnd,
  cellsOf,
  eventually,
  execute,
  folder,
  isAlive,
  like,
  write,
} from "./support/runcell.mjs";
import { request, serve } from "./support/team.mjs";

let unsent;
const written = [];
const upstream = http.createServer(async (asked, response) => {
  const send = (status, headers, body) => response.writeHead(status, headers).end(body);
  if (asked.url === "/br")
    send(200, { "content-encoding": "br" }, zlib.brotliCompressSync("hello"));
  else if (asked.url === "/moved") send(302, { location: "/br" });
  else if (asked.url === "/echo")
    send(200, { "x-name": asked.headers["x-name"] }, Buffer.concat(await asked.toArray()));
  else if (asked.url === "/hang") return;
  else if (asked.url.startsWith("/write"))
    setTimeout(() => send(200, {}, JSON.stringify(written.push(asked.url))), 30);
  else if (asked.url === "/cut") response.writeHead(200).write("a", () => response.destroy());
  else (unsent = response).writeHead(200, "Going On").write("first");
});
await once(upstream.listen(0, "127.0.0.1"), "listening");
atEnd(() => upstream.close().closeAllConnections());
const host = `127.0.0.1:${upstream.address().port}`;

const server = await serve({ config: `[functions]\nfetch_hosts = ["${host}"]` });

async function ship(source, { on = server, config, cwd = folder() } = {}) {
  const functions = { replace: { f: { source, config } } };
  const routes = { replace: [{ pattern: "/*", target: { type: "function", name: "f" } }] };
  write(cwd, { "run402.json": { spec_version: 1, release: { functions, routes } } });
  const { project, error } = (await on.command(["up", "-y", "--json"], { cwd })).json;
  assert.equal(error, undefined);
  const origin = project.public_origin;
  const { port, host } = new URL(origin);
  return {
    cwd,
    origin,
    get: (options) => request(origin, options),
    open: (options) =>
      http
        .request({ host: "127.0.0.1", port, agent: false, headers: { host }, ...options })
        .on("error", () => {}),
    logs: async () =>
      (await on.command(["logs", "--json"], { cwd })).json.logs.map((line) => line.message),
  };
}

const responseOf = async (sent) => (await once(sent, "response"))[0].on("error", () => {});
const nextText = async (stream) => String((await once(stream, "data"))[0]);

test("a request and its response stream at the same time", async () => {
  const { open } = await ship("export default (request) => new Response(request.body)");
  const sent = open({ method: "POST" });
  sent.write("one");
  const response = await responseOf(sent);
  assert.equal(await nextText(response), "one");
  sent.write("two");
  assert.equal(await nextText(response), "two");
  response.pause();
  sent.end(Buffer.alloc(20 << 20));
  assert.equal(Buffer.concat(await response.toArray()).length, 20 << 20);
});

test("a function runs only a little ahead of its visitor, and is told when they leave", async () => {
  const { open, logs } = await ship(`export default (request) => {
    let megabytes = 0;
    return new Response(new ReadableStream({
      pull: (controller) => (megabytes++, controller.enqueue(new Uint8Array(1 << 20))),
      cancel: () => void setTimeout(() => console.log(megabytes < 32, request.signal.aborted), 20),
    }));
  }`);
  const response = await responseOf(open().end());
  await sleep(500);
  response.destroy();
  assert.deepEqual(await eventually(async () => (await logs())[0]), "true true");
});

test("a stream that waits is cancelled when its visitor leaves", async () => {
  const { open, logs } = await ship(`export default () =>
    new Response(new ReadableStream({ start: (c) => c.enqueue("a"), cancel: () => console.log("left") }))`);
  (await responseOf(open().end())).destroy();
  assert.equal(await eventually(async () => (await logs())[0]), "left");
});

test("a response that fails or times out halfway does not look whole", async () => {
  const source = `export default (request) => new Response(ReadableStream.from(async function* () {
    yield "a";
    await new Promise((resolve) => setTimeout(resolve, request.url.endsWith("slow") ? 9999 : 20));
    throw new Error("halfway");
  }()))`;
  const { get, logs, origin } = await ship(source, { config: { timeout_seconds: 1 } });
  await assert.rejects(get(), { code: "ECONNRESET" });
  await assert.rejects(get({ path: "/slow" }), { code: "ECONNRESET" });
  const old = await execute("curl", ["-s", "--http1.0", "--noproxy", "*", origin]);
  assert.match(old.stdout, /^500 /);
  like((await logs()).slice(0, 2), [/halfway \(source:4\)/, /RUN_TIMEOUT/]);
});

test("work that is handed to waitUntil goes on after the response", async () => {
  const { get, logs } = await ship(`export default { fetch(request, env, context) {
    context.waitUntil(fetch("http://${host}/open").then((reply) => reply.text()).then(console.log));
    return new Response(env.RUN402_PROJECT_ID.slice(0, 3));
  } }`);
  unsent = undefined;
  like(await get(), { text: "prj" });
  (await eventually(() => unsent)).end(" last");
  assert.equal(await eventually(async () => (await logs())[0]), "first last");
});

test("a function is not stopped between two writes", async () => {
  const { get, open } = await ship(`const write = (name) => fetch("http://${host}/write/" + name);
    const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
    async function twice(name) { await sleep(100); await write(name); await sleep(30); await write(name + "/again") }
    export default (request, _, { waitUntil }) => {
      const name = request.url.split("/").pop();
      if (name === "unawaited") write(name).then((reply) => reply.json()).then(() => write(name + "/again"));
      if (name === "beside-a-failure") [Promise.reject(new Error()), twice(name)].forEach(waitUntil);
      const stream = new ReadableStream({ start: (c) => name === "left" && (c.enqueue("a"), void twice(name)) });
      return new Response(name === "left" ? stream : "");
    }`);
  for (const path of ["/unawaited", "/beside-a-failure"])
    like(await get({ path }), { status: 200 });
  (await responseOf(open({ path: "/left" }).end())).destroy();
  const names = ["unawaited", "beside-a-failure", "left"];
  await eventually(() => names.every((name) => written.includes(`/write/${name}/again`)), 5);
});

test("fetches that are aborted leave room for other calls", async () => {
  const { get } = await ship(`export default async () => {
    const given = (path) => fetch("http://${host}" + path, { signal: AbortSignal.timeout(300) }).then((reply) => reply.text());
    for (const path of ["/hang", "/open"]) await Promise.allSettled(Array(40).fill(path).map(given));
    return Response.json((await r.sql("select 1 as one")).rows);
  }`);
  like(await get(), { text: '[{"one":1}]' });
});

test("fetch follows the standard", async () => {
  const { get } = await ship(`const at = (path, init) => fetch("http://${host}" + path, init);
    const failure = (work) => work.then(() => "none", (error) => error.name);
    export default async (request) => {
      if (request.url.endsWith("/proxy")) return at("/br");
      const [moved, open] = [await at("/moved"), await at("/open")];
      const echoed = await at("/echo", { method: "POST", body: new Blob(["é"]).stream(), duplex: "half", headers: { "x-name": "\\xe9" } });
      for (let unread = 0; unread < 40; unread++) await at("/open");
      return Response.json([
        [moved.redirected, new URL(moved.url).pathname, await moved.text()],
        [open.statusText, (await open.body.getReader().read()).value.length],
        [await echoed.text(), echoed.headers.get("x-name")],
        (await at("/moved", { redirect: "manual" })).status,
        await (await fetch("data:text/plain;base64,YQ")).text(),
        await Promise.all([
          at("/moved", { redirect: "error" }),
          at("/cut").then((reply) => reply.text()),
          at("/open", { signal: AbortSignal.timeout(50) }).then((reply) => reply.text()),
          at("/br", { integrity: "sha256-AAAA" }),
          at("/br", { integrity: "sha256-LPJNul+wow4m6DsqxbninhsWHlwfp0JecwQzYpOLmCQ=" }),
        ].map(failure)),
      ]);
    }`);
  assert.deepEqual((await get()).json, [
    [true, "/br", "hello"],
    ["Going On", 5],
    ["é", "é"],
    302,
    "a",
    ["TypeError", "TypeError", "TimeoutError", "TypeError", "none"],
  ]);
  like(await get({ path: "/proxy" }), {
    text: "hello",
    headers: { "content-encoding": undefined },
  });
});

test("a function learns the visitor's address, which only a trusted proxy can change", async () => {
  const source = `export default (request, _, { remoteAddress }) =>
    Response.json([remoteAddress, request.headers.get("x-forwarded-for"), request.headers.get("x-real-ip")])`;
  const headers = { "x-forwarded-for": "192.0.2.1, 192.0.2.2, 10.1.1.1", "x-real-ip": "192.0.2.3" };
  assert.deepEqual((await (await ship(source)).get({ headers })).json, Array(3).fill("127.0.0.1"));
  const on = await serve({ config: '[server]\ntrusted_proxies = ["127.0.0.1", "10.0.0.0/8"]' });
  assert.deepEqual(
    (await (await ship(source, { on })).get({ headers })).json,
    Array(3).fill("192.0.2.2"),
  );
});

const counter = `const loaded = crypto.randomUUID() + Math.random(); let count = 0; console.log("loading");
  const timer = new Promise((resolve) => setTimeout(() => resolve(count), 5));
  export default async () => Response.json({
    loaded, count: ++count, timer: await timer, secret: process.env.KEY,
    random: [Math.random(), crypto.randomUUID(), new Response(new FormData()).headers.get("content-type")],
  })`;

test("modules run once, no variable outlives a request, and each has its own random values", async () => {
  const { get, logs, cwd } = await ship(counter);
  const answers = [];
  for (let round = 0; round < 4; round++, await sleep(30)) {
    answers.push(...(await Promise.all([get(), get(), get()])).map((answer) => answer.json));
  }
  answers.forEach((answer) => like(answer, { loaded: answers[0].loaded, count: 1, timer: 1 }));
  assert.equal(new Set(answers.flatMap((answer) => answer.random)).size, 3 * answers.length);
  assert.deepEqual(await logs(), ["loading"]);

  await server.command(["secrets", "set", "KEY"], { cwd, input: "new" });
  like((await get()).json, { secret: "new" });
  await ship("export default () => new Response('next')", { cwd });
  like(await get(), { text: "next" });
});

test("modules that read data or keep random bytes run anew for each request", async () => {
  for (const top of [
    '(await r.sql("select random() as n")).rows[0].n',
    "Array.from({ length: 64 }, () => crypto.getRandomValues(new Uint32Array(1)))[0]",
  ]) {
    const { get } = await ship(
      `const value = ${top}; export default () => new Response(String(value))`,
    );
    const texts = [await get(), await get(), await get()].map(
      ({ status, text }) => `${status} ${text}`,
    );
    assert.equal(new Set(texts).size, 3, String(texts));
    texts.forEach((text) => assert.match(text, /^200 -?\d+$/));
  }
});

test("without forks, a function runs its modules for each request", async () => {
  const { get } = await ship(counter, { on: await serve({ config: '[limits]\ncells = "spawn"' }) });
  const [first, second] = [(await get()).json, (await get()).json];
  like(second, { count: 1 });
  assert.notEqual(first.loaded, second.loaded);
});

test("templates are bounded, outlive no server, and one that is killed costs no request", async () => {
  const on = await serve({ config: "[limits]\nconcurrent_functions = 2" });
  // A template leads a process group, which its copies are in.
  const groupOf = (pid) =>
    Number(readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ")[2]);
  const templates = () => cellsOf(on.child.pid).filter(({ pid }) => groupOf(pid) === pid);
  const apps = [];
  for (let at = 0; at < 4; at++)
    apps.push(await ship(`export default () => new Response("${at}")`, { on }));
  for (const [at, app] of apps.entries()) like(await app.get(), { text: `${at}` });
  await eventually(() => templates().length === 2);

  for (const { pid } of templates()) process.kill(pid, "SIGKILL");
  for (let round = 0; round < 5; round++) like(await apps[3].get(), { text: "3" });
  like(await apps[0].get(), { text: "0" });

  const cells = cellsOf(on.child.pid);
  on.child.kill("SIGKILL");
  await eventually(() => !cells.some(({ pid }) => isAlive(pid)));
});
