// Finds the places where a snippet read a field from a reply's objects, and never found it.
// src/compile/reads.rs puts in the probes that call this. They run none of the snippet's code.

import { core, ops } from "./native.js";

/** `built` has those fields of its path that an object literal gives. A site whose key
 * is in a variable has `keys`, the texts in the code that could be it.
 * @typedef {{ path: (string | number)[], line: number, fallback?: number, built?: string[], keys?: string[] }} Site */
/** `found` counts the steps of its path that it has ever found. `first` and `last` lacked the next,
 * or with `inText` had text where an object was wanted.
 * @typedef {Site & { found: number, looks: number, first?: unknown, last?: unknown, inText?: boolean }} Watched */
/** The way from a reply to one of its parts. `null` stands for any item of an array. A copy has its `original`.
 * @typedef {{ operation: string[], place: (string | null)[], original?: unknown }} Origin */

/** After this many, a probe stops. Whether any other item has the field is settled at the end. */
const MOST_LOOKS = 1000;
/** Replies past this size, in all, stay known only for as long as they are in memory anyway. */
const HELD_BYTES = 2 << 20;
const MOST_VISITS = 200_000;
const DEEPEST = 16;
const MOST_FIELDS = 200;
const MOST_MISREADS = 20;

const SITE = String.raw`"(?:[^"\\]|\\.)*"`;
const PROBES = new RegExp(
  String.raw`\$runcell_\d+ \|\|= \$runcell_entry\.look\(${SITE}, [^()]*\), ` +
    String.raw`|\$runcell_entry\.(?:pass|follow)(\()${SITE}, `,
  "g",
);

const { getOwnPropertyDescriptor, getPrototypeOf, hasOwn, keys } = Object;
const { isArray } = Array;
const { parse, stringify } = JSON;
const { then } = Promise.prototype;

/** @type {Map<string, Watched>} */
const sites = new Map();
/** @type {{ operation: string[], value: unknown, weak?: WeakRef<object> }[]} */
let replies = [];
let replyBytes = 0;
let isWatching = false;

/** @param {boolean} hasProbes */
export function startWatching(hasProbes) {
  isWatching = hasProbes;
  sites.clear();
  replies = [];
  replyBytes = 0;
}

/** @param {string[]} operation @param {any} value @param {number} bytes */
export function noteReply(operation, value, bytes) {
  if (!isWatching || !value) return;
  replyBytes += bytes;
  if (replyBytes <= HELD_BYTES) replies.push({ operation, value });
  else if (typeof value === "object")
    replies.push({ operation, value: null, weak: new WeakRef(value) });
}

/** Whether JSON could have made it. @param {any} value */
function isData(value) {
  if (typeof value !== "object" || value === null || core.isProxy(value)) return false;
  const prototype = getPrototypeOf(value);
  return prototype === Object.prototype || prototype === Array.prototype;
}

/** Returns whether the site has seen enough. @param {string} json @param {any} value @param {any} [key] */
function look(json, value, key) {
  let site = sites.get(json);
  if (!site) sites.set(json, (site = /** @type {Watched} */ (parse(json))));
  if (site.keys) {
    // Any other key is data, or an index.
    if (!site.keys.includes(key)) return sites.delete(json);
    site.path = [key];
  }
  site.found ??= 0;
  site.looks = (site.looks ?? 0) + 1;
  if (site.found < site.path.length && site.looks <= MOST_LOOKS) walk(site, value);
  return site.found === site.path.length || site.looks >= MOST_LOOKS;
}

/** @param {Watched} site @param {any} value */
function walk(site, value) {
  let holder;
  for (let step = 0; step < site.path.length && value !== undefined && value !== null; step++) {
    const key = site.path[step];
    const mayLack = typeof value === "string" || isData(value);
    if (mayLack && !(key in Object(value))) {
      if (step < site.found || typeof key === "number") return;
      const inText = typeof value === "string" && typeof site.path[step - 1] === "string";
      if (site.first !== undefined && site.inText !== inText) return;
      site.inText = inText;
      site.last = inText ? holder : value;
      site.first ??= site.last;
      return;
    }
    const property = mayLack ? getOwnPropertyDescriptor(value, key) : undefined;
    const found = property ? step + 1 : site.path.length;
    if (found > site.found) [site.found, site.first, site.last] = [found, undefined, undefined];
    holder = value;
    value = property?.value;
  }
}

/** @param {string} json @param {unknown} value */
function pass(json, value) {
  look(json, value);
  return value;
}

/** @param {string} json @param {any} promise */
function follow(json, promise) {
  const isPlain = core.isPromise(promise) && getPrototypeOf(promise) === Promise.prototype;
  if (!isPlain) return pass(json, promise);
  then.call(
    promise,
    (value) => look(json, value),
    () => {},
  );
  return promise;
}

export const probes = { look, pass, follow };

/** A function's text may be sent to run elsewhere, where there are no probes. */
export function hideProbes() {
  const native = Function.prototype.toString;
  const { toString } = {
    toString() {
      return native.call(this === toString ? native : this).replace(PROBES, "$1");
    },
  };
  Object.defineProperty(Function.prototype, "toString", { value: toString });
}

/** The replies that are still there. @returns {{ operation: string[], value: any }[]} */
const liveReplies = () =>
  replies.map(({ operation, value, weak }) => ({ operation, value: value ?? weak?.deref() }));

/** Whether `{ ...original }` could have made it, with a few values changed since. @param {any} copy @param {any} original */
function isCopy(copy, original) {
  if (isArray(original) || !isData(original)) return false;
  let [plain, same] = [0, 0];
  for (const name in original) {
    const property = getOwnPropertyDescriptor(copy, name);
    if (!property) return false;
    if (typeof original[name] === "object") continue;
    plain++;
    if (property.value === original[name]) same++;
  }
  return same >= 2 && same * 2 >= plain;
}

/** Shows `meet` each object of the replies, until it has seen enough.
 * @param {(part: unknown, origin: () => Origin) => boolean} meet */
function search(meet) {
  /** @type {Origin["place"]} */
  const place = [];
  /** @type {string[]} */
  let operation;
  let visitsLeft = MOST_VISITS;
  const origin = () => ({ operation, place: [...place] });
  /** @param {any} part */
  function visit(part) {
    if (meet(part, origin)) visitsLeft = 0;
    if (place.length >= DEEPEST || !isData(part)) return;
    const isList = isArray(part);
    for (const key of isList ? part.keys() : keys(part)) {
      if (visitsLeft <= 0) return;
      if (typeof part[key] !== "object") continue;
      visitsLeft--;
      place.push(isList ? null : String(key));
      visit(part[key]);
      place.pop();
    }
  }
  for (const reply of liveReplies()) {
    operation = reply.operation;
    visit(reply.value);
  }
}

/** Where in the replies the objects that lacked a field are, or were copied from. @param {Watched[]} missed */
function locate(missed) {
  /** @type {Map<unknown, Origin>} */
  const origins = new Map();
  const wanted = new Set(missed.flatMap((site) => [site.first, site.last]));
  search((part, origin) => {
    if (wanted.delete(part)) origins.set(part, origin());
    return wanted.size === 0;
  });
  const mayBeOfCopies = (/** @type {Watched} */ { first, path, found, built }) =>
    wanted.has(first) && isData(first) && !built?.includes(String(path[found]));
  const strangers = missed.filter(mayBeOfCopies).slice(0, MOST_MISREADS);
  const copies = new Set(strangers.map((site) => site.first));
  if (copies.size === 0) return origins;
  search((part, origin) => {
    for (const copy of copies) {
      if (!isCopy(copy, part)) continue;
      copies.delete(copy);
      origins.set(copy, { ...origin(), original: part });
    }
    return copies.size === 0;
  });
  return origins;
}

/** Every object at that place in the operation's replies. @param {Origin} origin @returns {any[]} */
function objectsAt({ operation, place }) {
  const name = operation.join(".");
  const ofOperation = liveReplies().filter((reply) => reply.operation.join(".") === name);
  let parts = ofOperation.map((reply) => reply.value).filter(isData);
  for (const key of place) {
    const inside = (/** @type {any} */ part) => (key === null ? part : [part[key]]);
    parts = parts.flatMap(inside).filter(isData);
  }
  return parts.filter((part) => !isArray(part));
}

/** As `Shape` in src/job.rs. @param {any[]} objects */
function shapeOf(objects) {
  const [names, inner, set] = [new Set(), new Set(), new Set()];
  let hasNulls = false;
  for (const object of objects.slice(0, MOST_LOOKS)) {
    for (const name of keys(object).slice(0, MOST_FIELDS)) {
      names.add(name);
      const part = object[name];
      hasNulls ||= part === null;
      if (part !== false) set.add(name);
      if (inner.size > MOST_FIELDS || !isData(part) || isArray(part)) continue;
      for (const key of keys(part).slice(0, MOST_FIELDS)) inner.add(`${name}.${key}`);
    }
  }
  const fields = [...names].slice(0, MOST_FIELDS);
  return {
    fields,
    inner_fields: [...inner].slice(0, MOST_FIELDS),
    arrays: fields.filter((name) => isArray(objects[0][name])),
    unset: fields.filter((name) => !set.has(name)),
    has_nulls: hasNulls,
  };
}

/** As `Misread` in src/job.rs. @param {Watched} site @param {Map<unknown, Origin>} origins @returns {object[]} */
function misreadAt({ path, found, line, first, last, built, inText }, origins) {
  const field = path[found];
  const owner = origins.has(first) ? first : last;
  const origin = origins.get(owner);
  if (!origin || (origin.original && built?.includes(String(field)))) return [];
  const where = { field, line, operation: origin.operation, place: origin.place };
  if (typeof owner === "string") return [{ ...where, owner: "text" }];
  const others = objectsAt(origin);
  if (inText) {
    const key = path[found - 1];
    if (origin.original || others.some((object) => isData(object[key]))) return [];
    return [{ ...where, place: [...origin.place, key], owner: "text" }];
  }
  if ([owner, ...others].some((object) => hasOwn(object, field))) return [];
  if (isArray(owner)) return [{ ...where, owner: "array" }];
  return [{ ...where, owner: { object: shapeOf([origin.original ?? owner, ...others]) } }];
}

export function reportMisreads() {
  /** @type {Watched[]} */
  let missed = [];
  for (const site of sites.values()) if (site.first !== undefined) missed.push(site);
  if (missed.length === 0 || replies.length === 0) return;
  const whole = [...sites.values()].filter((site) => site.found === site.path.length);
  const rescued = new Set(whole.map((site) => site.fallback));
  missed = missed.filter(({ fallback }) => !fallback || !rescued.has(fallback));
  const origins = locate(missed);
  const ofReplies = missed.filter(({ first, last }) => origins.has(first) || origins.has(last));
  const misreads = ofReplies.slice(0, MOST_MISREADS).flatMap((site) => misreadAt(site, origins));
  if (misreads.length > 0) ops.op_misreads(stringify(misreads));
}
