// `r`: a proxy that collects a path, and sends it to the server with the arguments when it is called.

import { argumentsTooLarge, encodeArguments } from "./encode.js";
import { coded } from "./errors.js";
import { CUSTOM_INSPECT } from "./inspect.js";
import { noteReply } from "./misreads.js";
import { ops } from "./native.js";
import { everyItem } from "./paging.js";

/** @typedef {{ path: string[], bound?: string | null }} Place */
/** @typedef {import("./paging.js").Step} Step */

/** As `Outcome` in src/cell/replies.rs. */
const WITH_BIG_INTEGERS = 1;
const FAILURE = 2;
const NOT_JSON = 3;
const WITH_BYTES = 4;

const { parse, stringify } = JSON;
const NativePromise = Promise;

/** @type {Map<number, (reply: { outcome: number, body: any, envelope: string, bytes: number }) => void>} */
const pending = new Map();
/** @type {WeakMap<object, Place>} */
const places = new WeakMap();
let lastId = 0;
let transfers = 0;
let held = 0;

export const awaitsReply = () => pending.size > 0;
/** A run waits for its calls, but not for a body that nobody reads. */
export const hasPendingCalls = () => pending.size > transfers || held > 0;

/** Has the run wait for `work` as for a call. @template T @param {Promise<T>} work */
export function holding(work) {
  held++;
  return work.finally(() => held--);
}

/** A request up to its arguments. @param {Place & { list?: Step }} place */
const headOf = (place) => `${stringify(place).slice(0, -1)},"args":`;

/**
 * An error thrown here has the line of the snippet that awaits the call.
 * @param {string[]} path @param {string} head @param {unknown[]} args @returns {Promise<any>}
 */
async function call(path, head, args) {
  const request = `${head}${encodeArguments(args)}}`;
  const id = ++lastId;
  if (!ops.op_call(id, request)) throw argumentsTooLarge();
  const { outcome, body, envelope, bytes } = await new NativePromise((resolve) =>
    pending.set(id, resolve),
  );
  if (outcome === FAILURE) throw coded(parse(body));
  if ((outcome & ~WITH_BYTES) === NOT_JSON) {
    const message = `The reply claims to be JSON but is not. ${body[0]}`;
    throw coded({ code: "UPSTREAM_ERROR", message, body: body[1] });
  }
  const exact = outcome & WITH_BIG_INTEGERS ? withBigIntegers(body) : body;
  const value = outcome & WITH_BYTES ? withBytes(exact) : exact;
  noteReply(path, value, bytes);
  return envelope ? { ...parse(envelope), body: value } : value;
}

/** A step in a hosted function's traffic, as `Transfer` in the platform.
 * @param {any} step @param {Uint8Array} bytes @param {any} [signal] Gives it up. @returns {Promise<any>} */
export async function transfer(step, bytes = new Uint8Array(0), signal) {
  const id = ++lastId;
  if (!ops.op_transfer(id, stringify(step), bytes, Boolean(step.fetch))) throw argumentsTooLarge();
  const cancel = () => ops.op_cancel(id);
  signal?.addEventListener("abort", cancel);
  transfers++;
  const { outcome, body } = await new NativePromise((resolve) => pending.set(id, resolve));
  transfers--;
  signal?.removeEventListener("abort", cancel);
  if (outcome === FAILURE) throw coded(parse(body), TypeError);
  return body;
}

/** Turns each `{base64, size}` back into bytes. @param {any} value @returns {any} */
function withBytes(value) {
  if (typeof value !== "object" || value === null) return value;
  const names = Object.keys(value);
  const isShown = names.length === 2 && names[0] === "base64" && names[1] === "size";
  const bytes = isShown && fromBase64(value.base64);
  if (bytes && bytes.length === value.size) return bytes;
  for (const name of names) value[name] = withBytes(value[name]);
  return value;
}

/** @param {string} text */
function fromBase64(text) {
  try {
    return Uint8Array.fromBase64(text);
  } catch {
    return undefined;
  }
}

/** Turns the marked strings back into integers. @param {[any, string, number]} reply */
function withBigIntegers([value, mark, count]) {
  const holder = { value };
  /** @type {any[]} */
  const waiting = [holder];
  /** @param {any} owner @param {string | number} key */
  const visit = (owner, key) => {
    const part = owner[key];
    if (typeof part === "object") {
      if (part) waiting.push(part);
    } else if (typeof part === "string" && part.startsWith(mark)) {
      owner[key] = BigInt(part.slice(mark.length));
      count--;
    }
  };
  while (count > 0 && waiting.length > 0) {
    const owner = waiting.pop();
    if (Array.isArray(owner)) for (let at = owner.length - 1; at >= 0; at--) visit(owner, at);
    else for (const key in owner) visit(owner, key);
  }
  return holder.value;
}

/** @param {number} id @param {number} outcome @param {any} body @param {string} envelope @param {number} bytes */
export function settle(id, outcome, body, envelope, bytes) {
  pending.get(id)?.({ outcome, body, envelope, bytes });
  pending.delete(id);
}

/** @param {object} operation @param {unknown[]} args */
async function* paginate(operation, ...args) {
  const place = places.get(operation);
  if (!place) {
    const message =
      "r.paginate takes the operation itself, then its arguments: r.paginate(r.api.list, { ... }).";
    throw coded({ code: "INVALID_ARGUMENT", message });
  }
  yield* everyItem((list, values) => call(place.path, headOf({ ...place, list }), values), args);
}

/** @param {Place} place @returns {any} */
function member(place) {
  const { path, bound } = place;
  const name = () => ["r", ...path].join(".");
  const members = () => ops.op_members(stringify(path));
  /** @param {string | symbol} key */
  const has = (key) => typeof key === "string" && members().includes(key);
  /** @type {Map<string | symbol, unknown>} */
  const children = new Map();
  const bindsProject = path.length === 1 && path[0] === "project";
  let head = "";

  /** @param {string | symbol} key */
  function get(key) {
    if (typeof key === "symbol")
      return key === Symbol.toPrimitive || key === CUSTOM_INSPECT ? name : undefined;
    // `await` and `JSON.stringify` look for these on any object, so they exist only where a source has them.
    if ((key === "then" || key === "toJSON") && !has(key)) return undefined;
    if (path.length === 0 && key === "paginate") return paginate;
    const child = member({ path: [...path, key.toWellFormed()], bound });
    children.set(key, child);
    return child;
  }

  const proxy = new Proxy(() => {}, {
    get: (_, key) => children.get(key) ?? get(key),
    has: (_, key) => has(key),
    ownKeys: members,
    getOwnPropertyDescriptor: (_, key) =>
      has(key)
        ? { value: children.get(key) ?? get(key), enumerable: true, configurable: true }
        : undefined,
    apply: (_, __, args) =>
      bindsProject
        ? member({ path, bound: args[0] ?? null })
        : call(path, (head ||= headOf(place)), args),
    set: () => false,
  });
  places.set(proxy, place);
  return proxy;
}

export const r = member({ path: [] });
