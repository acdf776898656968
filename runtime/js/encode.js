// Turns a run's value, or a call's arguments, into JSON. Nothing becomes `{}` silently.

import { coded } from "./errors.js";
import { bytesOf, limits } from "./native.js";

const { stringify } = JSON;
const { getPrototypeOf, keys, prototype: PLAIN } = Object;
const { isArray } = Array;

/** Thrown inside the walk, and given its path on the way out. */
class Refusal {
  /** @type {(string | number)[]} */
  path = [];

  /** @param {string} reason */
  constructor(reason) {
    this.reason = reason;
  }

  /** @param {string} root */
  describe(root) {
    const steps = this.path
      .reverse()
      .map((key) => (/^[a-z_$][\w$]*$/i.test(`${key}`) ? `.${key}` : `[${stringify(key)}]`));
    return `${root}${steps.join("").slice(0, 500)} ${this.reason}`;
  }
}

export const valueTooLarge = () =>
  coded({
    code: "RUN_VALUE_TOO_LARGE",
    message:
      "The value is over 4 MB of JSON (16 MB for images and audio). Filter or aggregate it in the snippet.",
  });

export const argumentsTooLarge = () =>
  coded({
    code: "INVALID_ARGUMENT",
    message: "The arguments are over 24 MB of JSON, with bytes counted as base64.",
  });

/** Copies a value into one that `JSON.stringify` writes without loss. A part that needs no change is shared. */
class Walk {
  /** @type {object[]} */
  ancestors = [];
  media = 0;

  /** @param {boolean} forCall Dates, big integers and bytes are tagged, for the server to write as a schema asks. */
  constructor(forCall) {
    this.forCall = forCall;
    // A lower bound on the JSON's size is charged as the walk goes, so that a huge value is refused before it is copied.
    this.room = forCall ? limits.arguments : limits.value;
  }

  /** @param {number} size */
  charge(size) {
    if ((this.room -= size) < 0) throw this.forCall ? argumentsTooLarge() : valueTooLarge();
  }

  /** @param {any} value @returns {unknown} */
  copy(value) {
    switch (typeof value) {
      case "string":
        this.charge(value.length + 2);
        return value.toWellFormed();
      case "bigint":
        return this.copy(this.forCall ? { "$runcell:bigint": `${value}` } : `${value}`);
      case "function":
        throw new Refusal("is a function. Call it, or leave it out.");
      case "symbol":
        throw new Refusal("is a symbol. Use a string.");
      case "number":
        if (this.forCall && !Number.isFinite(value))
          throw new Refusal(`is ${value}, which JSON cannot hold.`);
    }
    if (value === undefined) return value;
    this.charge(1);
    if (typeof value !== "object" || value === null) return value;
    if (this.ancestors.includes(value))
      throw new Refusal("refers back to an object that holds it. Break the cycle.");
    this.ancestors.push(value);
    const copy = this.copyObject(value);
    this.ancestors.pop();
    return copy;
  }

  /** @param {any} value @returns {unknown} */
  copyObject(value) {
    if (this.forCall && value instanceof Date) {
      if (Number.isNaN(value.getTime())) throw new Refusal("is an invalid date.");
      return { "$runcell:date": value.toISOString() };
    }
    // A Buffer is bytes, whatever its own JSON.
    if (typeof value.toJSON === "function" && !(value instanceof Uint8Array)) {
      const replacement = value.toJSON();
      if (replacement !== value) return this.copy(replacement);
    }
    if (isArray(value)) return this.copyItems(value);
    if (typeof value.then === "function")
      throw new Refusal("is a promise. Add `await`, or `await Promise.all(...)`.");
    const prototype = getPrototypeOf(value);
    if (prototype === PLAIN || prototype === null) return this.copyFields(value);

    if (value instanceof Uint8Array || value instanceof ArrayBuffer || value instanceof DataView) {
      this.charge((value.byteLength * 4) / 3);
      const base64 = bytesOf(value).toBase64();
      return this.forCall ? { "$runcell:bytes": base64 } : { base64, size: value.byteLength };
    }
    if (value instanceof Map && value.keys().every((key) => typeof key === "string")) {
      return this.copyFields(Object.fromEntries(value));
    }
    if (value instanceof Error)
      return this.copyFields({ name: value.name, message: value.message });
    const tag = value[Symbol.toStringTag];
    if (value instanceof RegExp || tag === "URLSearchParams") return this.copy(String(value));
    if (tag === "Headers") return this.copyFields(Object.fromEntries(value));
    if (typeof value.arrayBuffer === "function")
      throw new Refusal(
        `is a ${tag}. Read it with \`await\` and its .bytes(), .text() or .json().`,
      );
    if ([Number, String, Boolean, BigInt].some((box) => value instanceof box))
      return this.copy(value.valueOf());
    if (value instanceof Map || value instanceof Set || ArrayBuffer.isView(value))
      return this.copyItems(value);
    if (keys(value).length > 0) return this.copyFields(value);
    if (Symbol.iterator in value) return this.copyItems(value);
    if (Symbol.asyncIterator in value)
      throw new Refusal(
        "yields its items one by one. Collect them with `await Array.fromAsync(...)`.",
      );
    const kind = tag ?? value.constructor?.name ?? "object";
    throw new Refusal(
      `is a ${kind} with no fields to show. Use its data, or give it a toJSON method.`,
    );
  }

  /** @param {any} items */
  copyItems(items) {
    /** @type {unknown[] | undefined} */
    let copy = getPrototypeOf(items) === Array.prototype ? undefined : [];
    let index = 0;
    try {
      for (const item of items) {
        this.charge(1);
        const value = this.copy(item);
        if (value !== item) copy ??= items.slice(0, index);
        copy?.push(value);
        index++;
      }
    } catch (error) {
      if (error instanceof Refusal) error.path.push(index);
      throw error;
    }
    return copy ?? items;
  }

  /** @param {any} fields */
  copyFields(fields) {
    /** @type {Record<string, unknown> | undefined} */
    let copy;
    const isMedia =
      !this.forCall && "mimeType" in fields && (fields.type === "image" || fields.type === "audio");
    for (const key of keys(fields)) {
      const field = fields[key];
      if (isMedia && key === "data" && typeof field === "string") {
        if ((this.media += field.length) > limits.media) throw valueTooLarge();
        this.room += field.length;
      }
      try {
        const value = this.copy(field);
        if (value !== undefined) this.charge(key.length + 3);
        if (value === field && key.isWellFormed()) continue;
        const changed = (copy ??= { ...fields });
        if (!key.isWellFormed()) delete changed[key];
        changed[key.toWellFormed()] = value;
      } catch (error) {
        if (error instanceof Refusal) error.path.push(key);
        throw error;
      }
    }
    return copy ?? fields;
  }
}

/** Returns the JSON, which is empty for `undefined`, and the most bytes that it may take. @param {unknown} value */
export function encodeValue(value) {
  const walk = new Walk(false);
  try {
    return { json: stringify(walk.copy(value)) ?? "", allowance: limits.value + walk.media };
  } catch (error) {
    const overflowed = error instanceof RangeError && /call stack/.test(error.message);
    const refusal = overflowed ? new Refusal("nests too deep to write as JSON.") : error;
    if (!(refusal instanceof Refusal)) throw error;
    throw coded({
      code: "RUN_VALUE_NOT_SERIALIZABLE",
      message: `The value at ${refusal.describe("$")}`,
    });
  }
}

/** Whether `JSON.stringify` writes it as the walk would: the usual arguments, a few plain values by name. @param {any} fields */
function isFlat(fields) {
  if (typeof fields !== "object" || fields === null || getPrototypeOf(fields) !== PLAIN)
    return false;
  let room = 4096;
  for (const key in fields) {
    const field = fields[key];
    const isPlain =
      typeof field === "string"
        ? field.isWellFormed()
        : typeof field === "number"
          ? field - field === 0
          : typeof field === "boolean";
    if (
      !isPlain ||
      !key.isWellFormed() ||
      (room -= key.length + (typeof field === "string" ? field.length : 8)) < 0
    )
      return false;
  }
  return true;
}

/** @param {unknown[]} args */
export function encodeArguments(args) {
  if (args.length === 1 && isFlat(args[0])) return `[${stringify(args[0])}]`;
  try {
    return stringify(new Walk(true).copyItems(args));
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    throw coded({
      code: "RUN_ARGUMENT_NOT_CLONEABLE",
      message: `The value at ${error.describe("arguments")}`,
    });
  }
}
