// Servers on loopback for runcell to talk to.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, mkdtempSync, realpathSync, rmSync } from "node:fs";
import http from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { atEnd, execute, like, root } from "./runcell.mjs";

/** Serves `handle`, and records each request. What `handle` returns is sent as JSON. By default it echoes. */
export async function httpServer(handle = () => undefined) {
  const requests = [];
  const server = http.createServer(async (incoming, response) => {
    const bytes = Buffer.concat(await incoming.toArray().catch(() => []));
    const request = {
      method: incoming.method,
      url: incoming.url,
      headers: incoming.headers,
      body: bytes.toString("latin1"),
    };
    requests.push(request);
    const send = (status, body, headers) => {
      const isJson =
        body !== undefined && typeof body !== "string" && !(body instanceof Uint8Array);
      response
        .writeHead(status, { "content-type": "application/json", ...headers })
        .end(isJson ? JSON.stringify(body) : body);
    };
    const url = new URL(incoming.url, origin);
    const result = await handle({
      ...request,
      path: url.pathname,
      query: url.searchParams,
      bytes,
      send,
      response,
    });
    if (!response.headersSent) send(200, result ?? request);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const origin = `http://127.0.0.1:${server.address().port}`;
  const close = () => (server.close(), server.closeAllConnections());
  atEnd(close);
  return { origin, requests, close };
}

export const openapi = (origin, paths, rest) => ({
  openapi: "3.0.3",
  info: { title: "Test", version: "1" },
  servers: [{ url: origin }],
  paths,
  ...rest,
});
export const parameter = (name, place, schema = {}, rest) => ({ name, in: place, schema, ...rest });
export const operation = (operationId, parameters = [], rest) => ({
  operationId,
  parameters,
  responses: {},
  ...rest,
});
export const body = (schema, type = "application/json") => ({
  requestBody: { content: { [type]: { schema } } },
});

export async function freePort() {
  const server = http.createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** A program that scripts/test-tools installed. */
export const tool = (name) => join(realpathSync(join(root, "target/test-tools")), "bin", name);

export async function sqlite(path, input) {
  const script =
    "import os, sqlite3, sys; os.makedirs(os.path.dirname(sys.argv[1]), exist_ok=True); sqlite3.connect(sys.argv[1], timeout=30).executescript(sys.stdin.read())";
  like(await execute(tool("python"), ["-c", script, path], { input }), { status: 0 });
}

/** A folder and spawn options for a server that refuses to run as root. */
export function unprivileged() {
  const cwd = mkdtempSync(join(tmpdir(), "runcell-server-"));
  chmodSync(cwd, 0o777);
  atEnd(() => rmSync(cwd, { recursive: true, force: true }));
  const ids = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : {};
  return {
    cwd,
    env: {
      PATH: `${tool("")}:${process.env.PATH}`,
      HOME: cwd,
      USER: ids.uid ? "nobody" : process.env.USER,
    },
    ...ids,
  };
}

/** Starts a program, and stops it at the end. */
export function daemon(program, args, options, signal = "SIGKILL") {
  const child = spawn(program, args, { stdio: "ignore", ...options });
  const exited = once(child, "exit");
  atEnd(() => (child.kill(signal), exited));
  return child;
}

export const text = (value) => ({ type: "text", text: value });
export const readTool = (name, properties) => ({
  name,
  inputSchema: { type: "object", properties },
  annotations: { readOnlyHint: true },
});

/** The answer of a plain MCP server, as JSON. A result that is a string is JSON already. */
export async function mcpAnswer({ id, method, params }, { tools, call }) {
  const serverInfo = { name: "mock", version: "1" };
  const results = {
    initialize: () => ({ protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo }),
    "tools/list": () => ({ tools: tools() }),
    "tools/call": () => call(params),
  };
  const result = await results[method]?.();
  if (!result)
    return JSON.stringify({ jsonrpc: "2.0", id, error: { code: -32601, message: "unknown" } });
  return `{"result":${typeof result === "string" ? result : JSON.stringify(result)},"jsonrpc":"2.0","id":${id}}`;
}

/** An MCP server on Streamable HTTP. `before` may answer a request first, and `headers` adds to each answer. */
export function mcpServer({ before, headers, asEvents, ...server }) {
  return httpServer(async (request) => {
    before?.(request);
    if (request.response.headersSent) return;
    if (request.method !== "POST") return request.send(405);
    const message = JSON.parse(request.bytes);
    if (message.id === undefined) return request.send(202);
    const answer = await mcpAnswer(message, server);
    if (!asEvents) return request.send(200, answer, headers?.());
    request.send(200, `data: ${answer}\n\n`, { "content-type": "text/event-stream" });
  });
}
