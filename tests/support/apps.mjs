// Projects whose pages call /rest/v1 and /auth/v1, and clients for them.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { PostgrestClient } from "@supabase/postgrest-js";
import { atEnd, eventually, folder } from "./runcell.mjs";
import { tool } from "./servers.mjs";
import { request, serve } from "./team.mjs";

export const withPostgres = { PATH: `${dirname(tool("postgres"))}:${process.env.PATH}` };
export const PASSWORD = "pass-MARKER-word";

/** A home that is removed only once its own PostgreSQL has stopped. */
export function homeForPostgres(name = "home") {
  const home = join(folder(), name);
  atEnd(() => eventually(() => !existsSync(join(home, "postgres/.s.PGSQL.5432"))));
  return home;
}

export const exposed = (name, policy, rest) => ({ name, expose: true, policy, ...rest });
export const open = (name) =>
  exposed(name, "public_read_write_UNRESTRICTED", { i_understand_this_is_unrestricted: true });
export const owned = (name, rest) =>
  exposed(name, "user_owns_rows", { owner_column: "owner", ...rest });
export const database = (sql, expose, id = "1") => ({
  database: { migrations: [{ id, sql }], expose },
});

/** Starts a server. `app(spec)` then deploys a new project to it. */
export async function appServer({ env = withPostgres, config } = {}) {
  const server = await serve({ home: homeForPostgres(), env, config });
  const { token } = await server.token("admin", "acme");
  const agent = await server.connect(token);

  async function app(spec) {
    const { id, site_url: site, anon_key: anon } = await agent.value("r.projects.provision({})");
    const keys = await request(`${server.origin}/runcell/v1/projects.keys`, {
      method: "POST",
      headers: { authorization: `Bearer ${token}` },
      body: { project_id: id },
    });
    const headersOf = (bearer) => ({
      apikey: anon,
      ...(bearer && { authorization: `Bearer ${bearer}` }),
    });
    const self = {
      id,
      site,
      anon,
      service: keys.json.service_key,
      value: (code) => agent.value(`const p = r.project("${id}"); ${code}`),
      attempt: (next) => agent.call("deploy", { project_id: id, ...next }),
      async deploy(next) {
        const result = await self.attempt({ ...next, allow_warnings: true });
        assert.equal(result.error, undefined);
        return result;
      },
      ask: (path, { as, headers, body, method = body ? "POST" : "GET", at = server.origin } = {}) =>
        request(at, { path, method, body, headers: { ...headersOf(as), ...headers } }),
      client: (bearer) =>
        new PostgrestClient(`${server.origin}/rest/v1`, { headers: headersOf(bearer) }),
      async signUp(name) {
        const body = { email: `${name}@example.com`, password: PASSWORD };
        assert.equal((await self.ask("/auth/v1/signup", { body })).status, 201);
        const session = (await self.ask("/auth/v1/token?grant_type=password", { body })).json;
        return { ...session, id: session.user.id, token: session.access_token };
      },
    };
    if (spec) await self.deploy(spec);
    return self;
  }
  return { server, agent, app };
}
