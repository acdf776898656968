// `runcell serve`, the stores that it can stand on, and clients for it.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { atEnd, cli, eventually, execute, folder, start, wrap, write } from "./runcell.mjs";
import { daemon, freePort, tool, unprivileged } from "./servers.mjs";

/** Like a browser, it takes `*.localhost` to be this machine. It sends the path and headers exactly as given. */
export async function request(url, { method = "GET", headers, body, path } = {}) {
  const { port, host, pathname, search } = new URL(url);
  const options = {
    host: "127.0.0.1",
    port,
    path: path ?? pathname + search,
    method,
    agent: false,
  };
  const isJson = typeof body === "object" && !(body instanceof Uint8Array);
  const sent = http.request({
    ...options,
    headers: { host, ...(isJson && { "content-type": "application/json" }), ...headers },
  });
  const [response] = await once(sent.end(isJson ? JSON.stringify(body) : body), "response");
  sent.on("error", () => {});
  const bytes = Buffer.concat(await response.toArray());
  const result = {
    status: response.statusCode,
    headers: response.headers,
    bytes,
    text: bytes.toString(),
  };
  return Object.defineProperty(result, "json", { get: () => JSON.parse(result.text) });
}

/** `options` has its folder. `access` is the kind of connection that it takes. */
export async function postgres({ options = unprivileged(), flags = [], access = "host" } = {}) {
  const port = await freePort();
  const made = await execute(
    tool("initdb"),
    ["-D", "data", "-U", "postgres", "-A", "trust", "--no-sync", "-E", "UTF8"],
    options,
  );
  assert.equal(made.status, 0, made.stderr);
  write(options.cwd, {
    "data/pg_hba.conf": `host all postgres 127.0.0.1/32 trust\n${access} all all 127.0.0.1/32 scram-sha-256\n`,
  });
  // A zone that is not UTC shows any time that depends on it.
  const settings = ["-F", "-c", "timezone=America/New_York", ...flags];
  const child = daemon(
    tool("postgres"),
    ["-D", "data", "-p", port, "-h", "127.0.0.1", "-k", "", ...settings],
    options,
    "SIGQUIT",
  );
  const psql = (...commands) =>
    execute(tool("psql"), [
      "-h127.0.0.1",
      `-p${port}`,
      "-Upostgres",
      ...commands.map((sql) => `-c${sql}`),
    ]);
  await eventually(async () => (await psql("select 1")).status === 0);
  // No superuser, as on a managed server.
  await psql(
    "create role runcell login createdb createrole password 'pg-MARKER-password'",
    "create database runcell owner runcell",
  );
  const env = {
    RUNCELL_DATABASE: `postgres://runcell:pg-MARKER-password@127.0.0.1:${port}/runcell`,
    RUNCELL_MASTER_KEY: "master-MARKER-key-of-32-characters",
    PATH: options.env.PATH,
  };
  return { child, env, psql, port, cwd: options.cwd };
}

async function s3() {
  const cwd = folder({
    "s3.json": {
      identities: [
        {
          name: "a",
          credentials: [{ accessKey: "key", secretKey: "s3-MARKER-key" }],
          actions: ["Admin", "Read", "Write", "List"],
        },
      ],
    },
  });
  const ports = {};
  for (const part of ["master", "volume", "filer", "s3"]) {
    ports[`${part}.port`] = await freePort();
    ports[`${part}.port.grpc`] = await freePort();
  }
  const flags = Object.entries(ports).map(([name, port]) => `-${name}=${port}`);
  const quiet = [
    "-ip=127.0.0.1",
    "-ip.bind=127.0.0.1",
    "-master.volumeSizeLimitMB=64",
    "-volume.max=100",
    "-master.telemetry=false",
    "-s3.port.iceberg=0",
  ];
  daemon(tool("weed"), ["server", "-dir=.", "-s3", "-s3.config=s3.json", ...quiet, ...flags], {
    cwd,
  });
  const filer = `http://127.0.0.1:${ports["filer.port"]}`;
  const endpoint = `http://127.0.0.1:${ports["s3.port"]}`;
  await eventually(
    async () =>
      (await request(`${filer}/buckets/files/first`, { method: "PUT", body: "1" })).status < 300,
    60,
  );
  await eventually(() => request(endpoint));
  return {
    AWS_ENDPOINT: endpoint,
    AWS_ALLOW_HTTP: "true",
    AWS_ACCESS_KEY_ID: "key",
    AWS_SECRET_ACCESS_KEY: "s3-MARKER-key",
    AWS_REGION: "us-east-1",
  };
}

/** For each kind of store, what starts it and returns runcell's environment. */
export const stores = {
  embedded: async () => ({}),
  async shared() {
    const [database, aws] = await Promise.all([postgres(), s3()]);
    return { ...database.env, RUNCELL_BLOBS: "s3://files/runcell", ...aws };
  },
};

export async function connectHttp(origin, token, { headers, capabilities } = {}) {
  const client = new Client({ name: "tests", version: "1" }, { capabilities });
  const requestInit = { headers: { authorization: `Bearer ${token}`, ...headers } };
  await client.connect(new StreamableHTTPClientTransport(new URL("/mcp", origin), { requestInit }));
  atEnd(() => client.close());
  return wrap(client);
}

export async function serve({ home = folder(), env, config, args = [], port } = {}) {
  if (config) write(home, { "runcell.toml": config });
  port ??= await freePort();
  const child = start(["serve", "--listen", `127.0.0.1:${port}`, ...args], { home, env });
  await eventually(() => child.log.includes("Listening") || child.exitCode !== null);
  assert.equal(child.exitCode, null, child.log);
  const origin = `http://127.0.0.1:${port}`;
  const command = (words, options) => cli(words, { home, env, ...options });
  const token = async (role, org, ...more) =>
    (await command(["tokens", "create", "--role", role, "--org", org, "--json", ...more])).json;
  return {
    child,
    home,
    port,
    origin,
    command,
    token,
    connect: (secret, options) => connectHttp(origin, secret, options),
    store: join(home, "platform.db"),
  };
}
