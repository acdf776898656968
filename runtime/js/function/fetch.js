// `fetch`. The server makes the request and follows redirects, if the operator has listed each host.

import { InnerBody } from "ext:deno_fetch/22_body.js";
import { toInnerRequest } from "ext:deno_fetch/23_request.js";
import { fromInnerResponse, newInnerResponse, nullBodyStatus } from "ext:deno_fetch/23_response.js";
import { ReadableStream } from "ext:deno_web/06_streams.js";
import { library } from "../native.js";
import { holding, transfer } from "../sdk.js";
import { Request } from "../web/http.js";
import { VISITORS_BODY, incomingStream } from "./body.js";

/** The format of each content coding. @type {Record<string, string | undefined>} */
const CODINGS = { gzip: "gzip", "x-gzip": "gzip", deflate: "deflate", br: "brotli" };

let lastBody = VISITORS_BODY;

/** Settles as `work` does, unless `signal` comes first. @template T @param {Promise<T>} work @param {any} signal */
function abortable(work, signal) {
  return new Promise((resolve, reject) => {
    signal.addEventListener("abort", () => reject(signal.reason));
    work.then(resolve, reject);
  });
}

/** Undoes the codings, and drops the headers that no longer hold, so that a function may return the response.
 * @param {any} stream @param {any} response */
function decoded(stream, response) {
  /** @type {string[][]} */
  const headers = response.headerList;
  const named = headers.filter(([name]) => name === "content-encoding");
  const formats = named
    .flatMap(([, value]) => value.split(","))
    .map((name) => CODINGS[name.trim().toLowerCase()]);
  if (formats.length === 0 || formats.includes(undefined)) return stream;
  response.headerList = headers.filter(([name]) => !/^content-(encoding|length)$/.test(name));
  const { DecompressionStream } = library("web/compression");
  // A pipe reads ahead, so it is laid only once something reads.
  async function* chunks() {
    for (const format of formats.reverse())
      stream = stream.pipeThrough(new DecompressionStream(format));
    yield* stream;
  }
  return ReadableStream.from(chunks());
}

/** @param {any} request @param {string} integrity */
async function send(request, integrity) {
  const { url, method, headers, redirect, signal } = request;
  const body = toInnerRequest(request).body ? await request.bytes() : undefined;
  signal.throwIfAborted();
  const id = ++lastBody;
  const sent = { id, url, method, headers: [...headers], redirect, has_body: body !== undefined };
  const head = await transfer({ fetch: sent }, body, signal);
  const inner = newInnerResponse(head.status, head.status_text);
  Object.assign(inner, { type: "basic", headerList: head.headers, urlList: head.urls });
  if (method === "HEAD" || nullBodyStatus(head.status) || signal.aborted) transfer({ close: id });
  else inner.body = new InnerBody(decoded(incomingStream(id, signal), inner));
  const response = fromInnerResponse(inner, "response");
  if (integrity) await checkIntegrity(response.clone(), integrity);
  return response;
}

/** @param {any} response @param {string} integrity */
async function checkIntegrity(response, integrity) {
  const claims = [...integrity.matchAll(/sha(256|384|512)-([\w+/-]+)/g)];
  if (claims.length === 0) return;
  const bits = `${Math.max(...claims.map(([, size]) => Number(size)))}`;
  const hash = library("node/crypto").default.hash(
    `sha${bits}`,
    await response.bytes(),
    "base64url",
  );
  const isClaimed = claims.some(
    ([, size, digest]) =>
      size === bits && digest.replaceAll("+", "-").replaceAll("/", "_") === hash,
  );
  if (!isClaimed) throw new TypeError("The response does not match `integrity`.");
}

/** @param {any} input @param {{ integrity?: string }} [init] */
export async function fetch(input, init) {
  const request = new Request(input, init);
  request.signal.throwIfAborted();
  return holding(abortable(send(request, init?.integrity ?? ""), request.signal));
}
