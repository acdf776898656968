// One request to a hosted function: calls its handler, and sends the response whole or as a stream.

import { InnerBody } from "ext:deno_fetch/22_body.js";
import { abortRequest, fromInnerRequest, newInnerRequest } from "ext:deno_fetch/23_request.js";
import { toInnerResponse } from "ext:deno_fetch/23_response.js";
import { location } from "../deno/surroundings.js";
import { bytesOf, concatenated, limits, ops } from "../native.js";
import process from "../node/process.js";
import { hasPendingCalls, transfer } from "../sdk.js";
import { clearTimer, hasTimeout, setTimeout } from "../timers.js";
import { Response } from "../web/http.js";
import { VISITORS_BODY, incomingStream } from "./body.js";
import { withHelpers } from "./run402.js";

/** As `RequestHead` in the platform.
 * @typedef {{ method: string, url: string, headers: string[][], address?: string, user?: any, is_streamed: boolean }} RequestHead */
/** @typedef {{ head: { status: number, headers: string[][] }, body: Uint8Array }} Whole */

/** A stream that ends at once, within this size, goes as a whole body. That has a length, and is compressed. */
const GATHERED_BYTES = 1 << 20;
const NOTHING = new Uint8Array(0);
const { stringify } = JSON;

/** @param {unknown} chunk */
function asBytes(chunk) {
  if (typeof chunk === "string") return ops.op_encode(chunk);
  if (ArrayBuffer.isView(chunk) || chunk instanceof ArrayBuffer) return bytesOf(chunk);
  throw new TypeError("A response's stream must give bytes or text.");
}

/** @param {RequestHead} head @param {Uint8Array} bytes */
function requestOf({ method, url, headers, is_streamed }, bytes) {
  let body = null;
  if (method !== "GET" && method !== "HEAD") {
    if (is_streamed) body = new InnerBody(incomingStream(VISITORS_BODY));
    else if (bytes.length > 0) body = new InnerBody({ body: bytes, consumed: false });
  }
  location.href = url;
  return fromInnerRequest(
    newInnerRequest(method, url, () => headers, body, false),
    "request",
  );
}

/** Reads what a stream gives without waiting. `next` is the read under way, unless it has ended. @param {any} reader */
async function gather(reader) {
  let timer;
  const pause = new Promise((resolve) => (timer = setTimeout(resolve)));
  const chunks = [];
  let next = reader.read();
  for (let size = 0; size < GATHERED_BYTES; next = reader.read()) {
    const step = await Promise.race([next, pause]);
    if (!step) break;
    if (step.done) {
      next = undefined;
      break;
    }
    // Its owner may fill the same memory again.
    const chunk = Uint8Array.from(asBytes(step.value));
    chunks.push(chunk);
    size += chunk.length + 1;
  }
  clearTimer(timer);
  return { start: concatenated(chunks), next };
}

/** Returns, once the server has room for more, whether the visitor is still there. @param {Uint8Array} bytes */
async function write(bytes) {
  for (let at = 0; at < bytes.length; at += limits.chunk) {
    if (!(await transfer("write", bytes.subarray(at, at + limits.chunk)))) return false;
  }
  return true;
}

/** Sends the rest of a stream. If the visitor leaves, the function is told, and goes on to its end.
 * @param {any} reader @param {Promise<any>} next @param {any} request */
async function pump(reader, next, request) {
  let hasLeft = false;
  let isDone = false;
  async function leave() {
    if (hasLeft || isDone) return;
    hasLeft = true;
    abortRequest(request);
    await reader.cancel(request.signal.reason).catch(() => {});
  }
  transfer("watch").then(leave);
  for (let step = await next; !step.done; step = await reader.read()) {
    if (!(await write(asBytes(step.value)))) await leave();
  }
  isDone = true;
  while (hasLeft && (hasTimeout() || hasPendingCalls()))
    await new Promise((resolve) => setTimeout(resolve, 10));
}

/** The start of a response's body, and if there is more, the way to it.
 * @param {any} response @returns {Promise<{ start: Uint8Array, reader?: any, next?: Promise<any> }>} */
async function openBody(response) {
  const { body } = toInnerResponse(response);
  if (!body) return { start: NOTHING };
  if (body.unusable()) throw new TypeError("The response's body has been read already.");
  if ("body" in body.streamOrStatic) return { start: asBytes(body.consume()) };
  const reader = body.stream.getReader();
  return { reader, ...(await gather(reader)) };
}

/** Returns the response, unless it has been sent already.
 * @param {any} handler @param {RequestHead} requestHead @param {Uint8Array} requestBody @returns {Promise<Whole | undefined>} */
export async function answer(handler, requestHead, requestBody) {
  const request = requestOf(requestHead, requestBody);
  /** @type {Promise<PromiseSettledResult<unknown>[]>[]} */
  const afterwards = [];
  const context = {
    remoteAddress: requestHead.address,
    /** @param {Promise<unknown>} work */
    waitUntil: (work) => void afterwards.push(Promise.allSettled([work])),
    passThroughOnException() {},
  };
  const handle = handler?.fetch?.bind(handler) ?? handler;
  if (typeof handle !== "function") {
    throw new TypeError("The default export must be a function, or an object with `fetch`.");
  }
  const response = await withHelpers(requestHead, () => handle(request, process.env, context));
  if (!(response instanceof Response)) throw new TypeError("The function must return a Response.");

  const head = { status: response.status, headers: toInnerResponse(response).headerList };
  const { start, reader, next } = await openBody(response);
  const isWhole = !next && start.length <= limits.response;
  if (isWhole && afterwards.length === 0) return { head, body: start };
  if (isWhole) {
    await transfer({ respond: head }, start);
  } else {
    await transfer({ begin: head });
    await write(start);
    if (next) await pump(reader, next, request);
    if (afterwards.length > 0) await transfer("end");
  }
  // One that fails must not stop the others, and each may add more.
  const outcomes = (await Array.fromAsync(afterwards)).flat();
  for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
}

/** @param {any} whole */
export function sendWhole(whole) {
  if (whole) ops.op_respond(stringify(whole.head), whole.body);
  else ops.op_finish("", 0);
}
