// Gives `@run402/functions` the context that it expects around a request, if a function imports it.

import { importModule } from "../modules.js";
import { Response } from "../web/http.js";

/** As `Claims` in the platform. @typedef {{ sub: string, email: string, session_id: string, auth_time: number }} User */

/** @type {any} */
let helpers;

/** The function may import it only later, inside a request. */
export async function loadHelpers() {
  helpers = await importModule("@run402/functions", "");
}

/** @param {User} user */
const actorOf = ({ sub, email, session_id, auth_time }) => ({
  id: sub,
  email,
  emailVerified: false,
  sessionId: session_id,
  authTime: auth_time,
  amr: ["password"],
  amrTimes: { password: auth_time },
});

/** @param {{ method: string, url: string, headers: string[][], user?: User }} head @param {() => unknown} handle
 * @returns {any} */
export function withHelpers(head, handle) {
  return helpers?.runWithContext ? inContext(head, handle) : handle();
}

/** @type {typeof withHelpers} */
const inContext = async ({ method, url, headers: list, user }, handle) => {
  const headers = Object.fromEntries(list);
  if (user) headers["x-run402-actor-token"] = headers.authorization.replace(/^bearer +/i, "");
  const context = {
    requestId: headers["x-run402-request-id"],
    projectId: headers["x-run402-project-id"],
    locale: headers["x-run402-locale"] ?? null,
    defaultLocale: headers["x-run402-default-locale"] ?? null,
    host: url.split("/")[2],
    request: { method, url, headers },
    actor: user ? actorOf(user) : null,
    // With any other kind, the package would fetch keys to check a token that we have refused.
    invocationKind: "routed_http",
  };
  try {
    return await helpers.runWithContext(context, handle);
  } catch (/** @type {any} */ error) {
    const isRefusal = error instanceof helpers.Run402AuthError && error.status < 500;
    if (!isRefusal) throw error;
    const { code, message, status } = error;
    return Response.json({ code, message, error: message }, { status });
  }
};
