// `r`: a proxy that collects a path, and sends it to the server with the arguments when it is called.

import { argumentsTooLarge, encodeArguments } from "./encode.js";
import { coded } from "./errors.js";
import { CUSTOM_INSPECT } from "./inspect.js";
import { ops } from "./native.js";
import { everyItem } from "./paging.js";

/** @typedef {{ path: string[], project?: string | null }} Place */
/** @typedef {import("./paging.js").Page} Page */

/** As `Encoding` in src/host.rs. */
const JSON_WITH_BIG_INTEGERS = 0;
const JSON_WITH_DOUBLES = 1;
const FAILURE = 4;

const { parse, stringify } = JSON;
const NativePromise = Promise;

/** @type {Map<number, (reply: { encoding: number, body: any, envelope: string }) => void>} */
const pending = new Map();
/** @type {WeakMap<object, Place>} */
const places = new WeakMap();
let lastId = 0;

export const hasPendingCalls = () => pending.size > 0;

/** A request up to its arguments. @param {Place & { page?: Page }} place */
export const headOf = (place) => `${stringify(place).slice(0, -1)},"args":`;

/**
 * An error thrown here has the line of the snippet that awaits the call.
 * @param {string} head @param {unknown[]} args @returns {Promise<any>}
 */
export async function call(head, args) {
  const request = `${head}${encodeArguments(args)}}`;
  const id = ++lastId;
  if (!ops.op_call(id, request)) throw argumentsTooLarge();
  const { encoding, body, envelope } = await new NativePromise((resolve) =>
    pending.set(id, resolve),
  );
  if (encoding === FAILURE) throw coded(parse(body));
  const value = encoding > JSON_WITH_DOUBLES ? body : parseReply(body, encoding);
  return envelope ? { ...parse(envelope), body: value } : value;
}

/** @param {string} _key @param {unknown} value @param {{ source?: string }} [context] */
function keepBigIntegers(_key, value, context) {
  const source = typeof value === "number" && !Number.isSafeInteger(value) && context?.source;
  return source && /^-?\d+$/.test(source) ? BigInt(source) : value;
}

/** @param {string} json @param {number} encoding */
function parseReply(json, encoding) {
  try {
    return encoding === JSON_WITH_BIG_INTEGERS ? parse(json, keepBigIntegers) : parse(json);
  } catch (error) {
    const message = `The reply claims to be JSON but is not. ${error}`;
    throw coded({ code: "UPSTREAM_ERROR", message, body: json.slice(0, 2000).toWellFormed() });
  }
}

/** @param {number} id @param {number} encoding @param {any} body @param {string} envelope */
export function settle(id, encoding, body, envelope) {
  pending.get(id)?.({ encoding, body, envelope });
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
  yield* everyItem(`r.${place.path.join(".")}`, args, (page) =>
    call(headOf({ ...place, page }), args),
  );
}

/** @param {Place} place @returns {any} */
function member(place) {
  const { path, project } = place;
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
    const child = member({ path: [...path, key.toWellFormed()], project });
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
        ? member({ path, project: args[0] ?? null })
        : call((head ||= headOf(place)), args),
    set: () => false,
  });
  places.set(proxy, place);
  return proxy;
}

export const r = member({ path: [] });
