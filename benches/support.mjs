// Clients that add as little time as they can, and a way to print figures.
import assert from "node:assert/strict";
import { once } from "node:events";
import net from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { root, start } from "../tests/support/runcell.mjs";

export const benchTool = (path) => join(root, "target/bench-tools", path);
export const row = (name, ...figures) =>
  console.log(
    name.padEnd(44),
    ...figures.map((figure) =>
      (typeof figure === "number" ? figure.toFixed(2) : figure).padStart(10),
    ),
  );

export async function timed(work) {
  const began = performance.now();
  await work();
  return performance.now() - began;
}

/** The median milliseconds of each of `works`, which take turns so that noise hits them alike. */
export async function medians(count, works, pause = 10) {
  const times = works.map(() => []);
  for (let round = 0; round < count; round++) {
    for (const [at, work] of works.entries()) {
      await sleep(pause);
      times[at].push(await timed(() => work(round)));
    }
  }
  return times.map((all) => all.sort((a, b) => a - b)[count >> 1]);
}

const client = (send) => {
  const attempt = async (name, args) =>
    (await send("tools/call", { name, arguments: args })).structuredContent;
  const call = async (name, args) => {
    const result = await attempt(name, args);
    assert.equal(result.error, undefined);
    return result;
  };
  return { send, attempt, call };
};

export async function overStdio(args, options) {
  const child = start(["mcp", ...args], options);
  const waiting = new Map();
  let last = 0;
  createInterface(child.stdout).on("line", (line) => {
    const { id, result } = JSON.parse(line);
    waiting.get(id)?.(result);
    waiting.delete(id);
  });
  const post = (message) =>
    child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  const send = (method, params) =>
    new Promise((resolve) => (waiting.set(++last, resolve), post({ id: last, method, params })));
  await send("initialize", {
    protocolVersion: "2025-11-25",
    capabilities: {},
    clientInfo: { name: "bench", version: "1" },
  });
  post({ method: "notifications/initialized" });
  return { ...client(send), child };
}

const idle = new Map();

/** One request on a connection that is kept open. Node's own client would add more time than the server takes. */
export async function fetchText(port, { method = "GET", path = "/", headers }, body = "") {
  const sockets = idle.get(port) ?? idle.set(port, new Set()).get(port);
  const [
    socket = net
      .connect({ port, host: "127.0.0.1", noDelay: true })
      .on("close", () => sockets.delete(socket))
      .unref(),
  ] = sockets;
  sockets.delete(socket);
  const lines = Object.entries({
    host: `127.0.0.1:${port}`,
    "content-length": Buffer.byteLength(body),
    ...headers,
  });
  socket.write(
    `${method} ${path} HTTP/1.1\r\n${lines.map(([name, value]) => `${name}: ${value}\r\n`).join("")}\r\n${body}`,
  );
  let received = Buffer.alloc(0);
  for (;;) {
    received = Buffer.concat([received, ...(await once(socket, "data"))]);
    const start = received.indexOf("\r\n\r\n") + 4;
    const head = received.toString("latin1", 0, start);
    if (start < 4 || received.length - start < Number(head.match(/content-length: (\d+)/i)[1]))
      continue;
    sockets.add(socket);
    assert.ok(head.startsWith("HTTP/1.1 200"), head);
    return received.toString("utf8", start);
  }
}

export function overHttp(port, token) {
  const headers = {
    authorization: `Bearer ${token}`,
    "content-type": "application/json",
    accept: "application/json, text/event-stream",
  };
  const options = { method: "POST", path: "/mcp", headers };
  return client(
    async (method, params) =>
      JSON.parse(
        await fetchText(port, options, JSON.stringify({ jsonrpc: "2.0", id: 1, method, params })),
      ).result,
  );
}
