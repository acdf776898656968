// Clients that add as little time as they can, and a way to print figures.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { root, start } from "../tests/support/runcell.mjs";

export const benchTool = (path) => join(root, "target/bench-tools", path);
export const row = (name, ...figures) =>
  console.log(name.padEnd(44), ...figures.map((figure) => (typeof figure === "number" ? figure.toFixed(2) : figure).padStart(10)));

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
  const attempt = async (name, args) => (await send("tools/call", { name, arguments: args })).structuredContent;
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
  const post = (message) => child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  const send = (method, params) => new Promise((resolve) => (waiting.set(++last, resolve), post({ id: last, method, params })));
  await send("initialize", { protocolVersion: "2025-11-25", capabilities: {}, clientInfo: { name: "bench", version: "1" } });
  post({ method: "notifications/initialized" });
  return { ...client(send), child };
}

const agent = new http.Agent({ keepAlive: true, noDelay: true, timeout: 5000 });

/** One request on a connection that is kept open. */
export async function fetchText(port, options, body) {
  const [response] = await once(http.request({ host: "127.0.0.1", port, agent, ...options }).end(body), "response");
  let text = "";
  await once(response.on("data", (chunk) => (text += chunk)), "end");
  assert.equal(response.statusCode, 200, text);
  return text;
}

export function overHttp(port, token) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json", accept: "application/json, text/event-stream" };
  const options = { method: "POST", path: "/mcp", headers };
  return client(async (method, params) => JSON.parse(await fetchText(port, options, JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }))).result);
}
