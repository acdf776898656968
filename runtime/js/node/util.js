// `node:util`: the package of that name, with today's `inspect` and V8's own checks of types.

import "./process.js";
import {
  format,
  formatWithOptions,
  inspect,
  stripVTControlCharacters,
} from "node-inspect-extracted";
import util from "util";
import { core, library } from "../native.js";
import timers from "./timers.js";

const nativeChecks = Object.entries(core).filter(
  ([name]) => /^is[A-Z]/.test(name) && name in util.types,
);

const PROMISIFIED = Symbol.for("nodejs.util.promisify.custom");

/** @param {any} run */
function promisify(run) {
  if (run === timers.setTimeout) return timers.promises.setTimeout;
  if (run === timers.setImmediate) return timers.promises.setImmediate;
  return run?.[PROMISIFIED] ?? util.promisify(run);
}
promisify.custom = PROMISIFIED;

/** @param {unknown} a @param {unknown} b */
function isDeepStrictEqual(a, b) {
  const assert = library("node/assert").default;
  try {
    assert.notDeepStrictEqual(a, b, "equal");
    return false;
  } catch (error) {
    if (error instanceof assert.AssertionError) return true;
    throw error;
  }
}

export default {
  ...util,
  format,
  formatWithOptions,
  inspect,
  isDeepStrictEqual,
  promisify,
  stripVTControlCharacters,
  /** @param {unknown} text */
  toUSVString: (text) => `${text}`.toWellFormed(),
  types: {
    ...util.types,
    ...Object.fromEntries(nativeChecks),
    /** @param {any} value */
    isCryptoKey: (value) => value?.[Symbol.toStringTag] === "CryptoKey",
    /** @param {any} value */
    isKeyObject: (value) => value?.[Symbol.toStringTag] === "KeyObject",
  },
  get TextDecoder() {
    return library("web/encoding").TextDecoder;
  },
  get TextEncoder() {
    return library("web/encoding").TextEncoder;
  },
};
