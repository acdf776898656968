// Turns the runtime into one for hosted functions: more globals, and a job that answers a request.

import { coded } from "./errors.js";
import { Headers, Request, Response } from "./http.js";
import { defineGlobals } from "./main.js";
import { limits, ops } from "./native.js";
import { crypto } from "./random.js";
import { start, turn } from "./run.js";
import { call, headOf, settle } from "./sdk.js";
import { subtle } from "./subtle.js";

const { parse, stringify } = JSON;
const process = { env: {} };

/** The server makes the request, if the operator has listed its host. @param {any} input @param {object} [init] */
async function fetch(input, init) {
  const { url, method, headers, body, redirect } = new Request(input, init);
  const sent = {
    url,
    method,
    headers: [...headers],
    follow: redirect === "follow",
    body: body && ops.op_base64_encode(body),
  };
  const reply = await call(headOf({ path: ["fetch"] }), [sent]);
  return Object.assign(new Response(reply.body, reply), { url: reply.url });
}

/** @param {unknown} response */
function respond(response) {
  if (!(response instanceof Response)) throw new TypeError("The function must return a Response.");
  const { status, headers, body } = response;
  if (body && body.length > limits.response)
    throw coded({ code: "RESPONSE_TOO_LARGE", message: "The response is over 6 MiB." });
  ops.op_respond(stringify({ status, headers: [...headers] }), body ?? new Uint8Array(0));
}

/** @param {string} head @param {Uint8Array} body @param {any} exports Those of the entry module, once it has run. */
function serve(head, body, exports) {
  const { env, url, method, headers } = parse(head);
  process.env = env;
  async function answer() {
    await ops.op_evaluate();
    const handler = exports.default;
    const request = new Request(url, { method, headers, body: body.length > 0 ? body : null });
    return typeof handler?.fetch === "function" ? handler.fetch(request) : handler(request);
  }
  start(answer, respond);
}

defineGlobals({ Headers, Request, Response, fetch, process });
Object.assign(crypto, { subtle });
ops.op_register(serve, turn, settle);
