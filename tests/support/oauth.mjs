// A real OAuth server, and sources behind it.
import { once } from "node:events";
import Provider from "oidc-provider";
import { atEnd } from "./runcell.mjs";
import { freePort, httpServer, mcpAnswer, readTool, text } from "./servers.mjs";

/** Its refresh tokens work once, and using one twice revokes them all. */
export async function identityProvider({ life = 3600, format = "opaque" } = {}) {
  const port = await freePort();
  const issuer = `http://127.0.0.1:${port}`;
  const provider = new Provider(issuer, {
    clients: [
      {
        client_id: "app",
        client_secret: "client-MARKER-secret",
        application_type: "native",
        redirect_uris: ["http://127.0.0.1/callback"],
        grant_types: ["authorization_code", "refresh_token"],
      },
    ],
    scopes: ["openid", "offline_access", "use"],
    features: {
      registration: { enabled: true },
      revocation: { enabled: true },
      resourceIndicators: {
        getResourceServerInfo: (_, audience) => ({
          scope: "use",
          audience,
          accessTokenFormat: format,
        }),
      },
    },
    ttl: {
      AccessToken: () => state.life,
      RefreshToken: 600,
      Grant: 600,
      Session: 600,
      Interaction: 600,
      IdToken: 600,
    },
    rotateRefreshToken: true,
    issueRefreshToken: () => true,
    extraTokenClaims: (_, { accountId }) => ({
      groups: [accountId === "ada" ? "owners" : accountId],
    }),
  });
  const state = { issuer, provider, life, registrations: 0, refreshes: 0, secrets: [] };
  provider.on("registration_create.success", () => state.registrations++);
  provider.on("refresh_token.consumed", () => state.refreshes++);
  provider.on("grant.success", ({ body }) =>
    state.secrets.push(body.access_token, body.refresh_token),
  );
  const server = provider.listen(port, "127.0.0.1");
  await once(server, "listening");
  atEnd(() => (server.close(), server.closeAllConnections()));
  return state;
}

/** An MCP server, an API and a GraphQL API that say whose token they got, and echo it. */
export async function guarded({ issuer, provider }) {
  const server = await httpServer(async ({ path, headers, method, bytes, send }) => {
    if (path.includes("oauth-protected-resource"))
      return {
        resource: `${server.origin}/mcp`,
        authorization_servers: [issuer],
        scopes_supported: ["use"],
      };
    const token = headers.authorization?.slice(7) ?? "none";
    const found = await provider.AccessToken.find(token);
    if (!found || found.isExpired) return send(401, {}, { "www-authenticate": "Bearer" });
    const me = { name: found.accountId, echo: token };
    if (path === "/graphql") return { data: { me } };
    if (path !== "/mcp") return me;
    if (method !== "POST") return send(405);
    const message = JSON.parse(bytes);
    me.session = headers["mcp-session-id"];
    if (message.id === undefined) return send(202);
    const tools = () => [readTool("me"), readTool(`only${me.name}`)];
    send(
      200,
      await mcpAnswer(message, { tools, call: () => ({ content: [text(JSON.stringify(me))] }) }),
      { "mcp-session-id": me.session ?? me.name },
    );
  });
  return { ...server, config: `[mcp.s]\nurl = "${server.origin}/mcp"\n` };
}
