// The processes behind runs: confined, replaced when they die, and never left behind.
import assert from "node:assert/strict";
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import {
  binary,
  cellsOf,
  connect,
  descendants,
  eventually,
  execute,
  folder,
  isAlive,
  like,
  start,
} from "./support/runcell.mjs";

/** Starts an endless run, and returns it with the cell that is burning the CPU. */
async function spin(server, options) {
  const result = server
    .call("run", { code: "console.log('spinning'); for (;;);", timeout_seconds: 60 }, options)
    .catch((error) => error);
  const ticks = ({ pid }) => Number(readFileSync(`/proc/${pid}/stat`, "utf8").split(" ")[13]);
  return {
    result,
    cell: await eventually(() => cellsOf(server.pid).find((cell) => ticks(cell) > 30)),
  };
}

for (const cells of ["fork", "spawn"]) {
  const open = (more = "") =>
    connect([], {
      config: `[limits]\ncells = "${cells}"\n${more}`,
      env: { TOKEN: "from the environment" },
    });

  test(`${cells}: a cell is filtered, and has one descriptor and none of our environment`, async () => {
    const { cell } = await spin(await open());
    like(
      readFileSync(`/proc/${cell.pid}/status`, "utf8"),
      /CapEff:\s0+\n.*NoNewPrivs:\s1\nSeccomp:\s2/s,
    );
    like(
      readdirSync(`/proc/${cell.pid}/fd`).map((fd) => readlinkSync(`/proc/${cell.pid}/fd/${fd}`)),
      [/^socket:/],
    );
    assert.equal(readFileSync(`/proc/${cell.pid}/environ`, "utf8"), "");
    process.kill(cell.pid, "SIGKILL");
  });

  test(`${cells}: cancelling a request kills its cell`, async () => {
    const [server, abort] = [await open(), new AbortController()];
    const { cell } = await spin(server, { signal: abort.signal });
    abort.abort();
    await eventually(() => !isAlive(cell.pid));
    assert.equal(await server.value("1"), 1);
  });

  test(`${cells}: a killed cell is reported with its logs, and dead spares and zygotes are replaced`, async () => {
    const server = await open();
    const { cell, result } = await spin(server);
    process.kill(cell.pid, "SIGKILL");
    like(await result, { error: { code: "RUN_CRASHED" }, logs: [{ line: "spinning" }] });
    for (let round = 0; round < 3; round++) {
      const victims = descendants(server.pid)
        .filter(({ pid }) => isAlive(pid))
        .reverse();
      for (const { pid } of victims) {
        try {
          process.kill(pid, "SIGKILL");
        } catch (error) {
          // It may have ended with its parent.
          assert.equal(error.code, "ESRCH");
        }
      }
      assert.equal(await server.value(`${round}`), round);
    }
  });

  test(`${cells}: no cell outlives its server`, async () => {
    for (const end of [
      (server) => process.kill(server.pid, "SIGKILL"),
      (server) => server.client.close(),
    ]) {
      const server = await open();
      await spin(server);
      const all = descendants(server.pid);
      await end(server);
      await eventually(() => all.every(({ pid }) => !isAlive(pid)));
    }
  });
}

test("a run that finds no slot is busy", async () => {
  const server = await connect([], { config: "[limits]\nconcurrent_runs = 1" });
  const sleeping = server.run("await new Promise((done) => setTimeout(done, 6500))");
  like(await server.run("1"), { error: { code: "RUN_BUSY", next_actions: [{ type: "retry" }] } });
  like(await sleeping, { status: "ok" });
});

test("the memory limit follows the config", async () => {
  const server = await connect([], { config: "[limits]\nmemory_mb = 256" });
  assert.equal(await server.value("new Uint8Array(200 << 20).fill(1).length >> 20"), 200);
});

for (const protocolVersion of ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"]) {
  test(`revision ${protocolVersion} is spoken, and standard output holds only the protocol`, async () => {
    const server = start(["mcp"], { env: { RUNCELL_LOG: "trace" } });
    const messages = [
      {
        id: 1,
        method: "initialize",
        params: { protocolVersion, capabilities: {}, clientInfo: { name: "t", version: "1" } },
      },
      { method: "notifications/initialized" },
      {
        id: 2,
        method: "tools/call",
        params: { name: "run", arguments: { code: "console.log('noise'); 2" } },
      },
    ];
    server.stdin.write(
      messages.map((message) => `${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`).join(""),
    );
    const replies = [];
    for await (const line of createInterface({ input: server.stdout }))
      if (replies.push(JSON.parse(line)) === 2) server.stdin.end();
    like(replies, [
      { result: { protocolVersion } },
      { result: { structuredContent: { value: 2 } } },
    ]);
    assert.deepEqual(await server.exited, [0, null]);
  });
}

test("revision 2026-07-28 is spoken, without a handshake", async () => {
  const client = new Client(
    { name: "t", version: "1" },
    { versionNegotiation: { mode: { pin: "2026-07-28" } } },
  );
  await client.connect(
    new StdioClientTransport({ command: binary, args: ["mcp"], env: { RUNCELL_HOME: folder() } }),
  );
  try {
    assert.equal(client.getNegotiatedProtocolVersion(), "2026-07-28");
    assert.ok((await client.listTools()).tools.some((tool) => tool.name === "run"));
    like(await client.callTool({ name: "run", arguments: { code: "3" } }), {
      structuredContent: { value: 3 },
    });
  } finally {
    await client.close();
  }
});

test("the globals are exactly those that have been reviewed", async () => {
  const reviewed = `
    AggregateError Array ArrayBuffer AsyncDisposableStack BigInt BigInt64Array BigUint64Array Boolean DataView Date DisposableStack
    Error EvalError FinalizationRegistry Float16Array Float32Array Float64Array Function Infinity Int16Array Int32Array Int8Array
    Intl Iterator JSON Map Math NaN Number Object Promise Proxy RangeError ReferenceError Reflect RegExp Set String SuppressedError
    Symbol SyntaxError TextDecoder TextEncoder TypeError URIError URL URLSearchParams Uint16Array Uint32Array Uint8Array
    Uint8ClampedArray WeakMap WeakRef WeakSet atob btoa clearInterval clearTimeout console crypto decodeURI decodeURIComponent
    encodeURI encodeURIComponent escape eval globalThis isFinite isNaN parseFloat parseInt performance queueMicrotask r setInterval
    setTimeout structuredClone undefined unescape AbortController AbortSignal Blob Buffer ByteLengthQueuingStrategy
    CompressionStream CountQueuingStrategy Crypto CryptoKey CustomEvent DOMException DecompressionStream ErrorEvent Event
    EventTarget File FormData Headers MessageChannel MessageEvent MessagePort ReadableByteStreamController ReadableStream ReadableStreamBYOBReader
    ReadableStreamBYOBRequest ReadableStreamDefaultController ReadableStreamDefaultReader Request Response SubtleCrypto Temporal
    TextDecoderStream TextEncoderStream TransformStream TransformStreamDefaultController URLPattern WritableStream
    WritableStreamDefaultController WritableStreamDefaultWriter clearImmediate global navigator reportError require self setImmediate
    CSV XML YAML`;
  assert.deepEqual(
    await (await connect()).value("Object.getOwnPropertyNames(globalThis).sort()"),
    reviewed.trim().split(/\s+/).sort(),
  );
});

test("zygotes are replaced as they wear, and no run notices", async () => {
  const server = await connect();
  const zygotes = () =>
    descendants(server.pid).filter(
      ({ name, parent, state }) =>
        name === "runcell-zygote" && parent === server.pid && state !== "Z",
    );
  await server.value("1");
  const [first] = zygotes();
  const slow = server.value(
    "await new Promise((resolve) => setTimeout(resolve, 3000)); 'outlived'",
  );
  for (let at = 0; at < 320; at++) assert.equal(await server.value(`${at}`), at);
  assert.equal(await slow, "outlived");
  await eventually(() => !isAlive(first.pid) && zygotes().length === 1);
});

test("a zygote that dies as it forks never fails a later run", async () => {
  const server = await connect();
  for (let round = 0; round < 60; round++) {
    const runs = [1, 2, 3, 4].map(() => server.run("1"));
    await runs[round % 4];
    // A cell has the zygote's name for a moment, but comes later in the list.
    const zygote = descendants(server.pid).find(
      ({ name, state }) => name === "runcell-zygote" && state !== "Z",
    );
    if (zygote) await execute("sh", ["-c", `kill -9 ${zygote.pid}`]);
    for (const { error } of await Promise.all(runs))
      assert.match(error?.code ?? "ok", /^(ok|RUN_CRASHED)$/, error?.message);
  }
});
