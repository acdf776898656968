// An API behind TLS, as far away as a real one.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http2 from "node:http2";
import https from "node:https";
import net from "node:net";
import { join } from "node:path";
import { atEnd, execute, folder, write } from "./runcell.mjs";
import { openapi, operation, tool } from "./servers.mjs";

const cwd = folder();
const make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
const commands = `${make} -subj /CN=ca -keyout ca.key -out ca.pem &&
  ${make} -subj /CN=api -keyout key -out cert -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE`;
const made = await execute("sh", ["-c", commands], {
  cwd,
  env: { PATH: `${tool("")}:${process.env.PATH}` },
});
assert.equal(made.status, 0, made.stderr);
const [key, cert] = ["key", "cert"].map((name) => readFileSync(join(cwd, name)));

async function listen(server) {
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return server.address().port;
}

/** `delay` is a round trip, which TCP's own handshake takes too. It counts what it has seen. */
export async function distantApi(protocol, delay = 30) {
  const seen = { connections: 0, requests: 0 };
  const create = protocol === "HTTP/2" ? http2.createSecureServer : https.createServer;
  const api = create({ key, cert, keepAliveTimeout: 60_000 }, (_, response) => {
    seen.requests++;
    response.setHeader("content-type", "application/json");
    response.end('{"ok":true}');
  });
  api.on("secureConnection", () => seen.connections++);
  api.on("connect", () => seen.requests++);
  const port = await listen(api);
  const road = net.createServer({ noDelay: true }, (near) => {
    const far = net.connect({ port, host: "127.0.0.1", noDelay: true });
    const opens = performance.now() + delay;
    const later = (work) => setTimeout(work, Math.max(opens - performance.now(), 0) + delay / 2);
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      from.on("data", (chunk) => later(() => to.write(chunk)));
      from.on("close", () => later(() => to.destroy())).on("error", () => {});
      atEnd(() => from.destroy());
    }
  });
  const document = openapi(`https://127.0.0.1:${await listen(road)}`, {
    "/ping": { get: operation("ping") },
  });
  const spec = join(write(folder(), { "api.json": document }), "api.json");
  return { seen, args: ["--api", `far=${spec}`], env: { SSL_CERT_FILE: join(cwd, "ca.pem") } };
}
