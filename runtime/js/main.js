// Sets the globals that a snippet sees, and removes the others.

import { console } from "./console.js";
import { ops, structuredClone } from "./native.js";
import { crypto, random } from "./random.js";
import { queueMicrotask, start, turn } from "./run.js";
import { r, settle } from "./sdk.js";
import { atob, btoa, TextDecoder, TextEncoder } from "./text.js";
import { clearTimer, performance, setInterval, setTimeout } from "./timers.js";
import { URL, URLSearchParams } from "./url.js";

/** @param {object} globals */
export function defineGlobals(globals) {
  for (const [name, value] of Object.entries(globals)) {
    Object.defineProperty(globalThis, name, {
      value,
      writable: true,
      configurable: true,
      enumerable: false,
    });
  }
}

defineGlobals({
  r,
  console,
  URL,
  URLSearchParams,
  TextEncoder,
  TextDecoder,
  atob,
  btoa,
  structuredClone: (/** @type {unknown} */ value) => structuredClone(value),
  crypto,
  performance,
  queueMicrotask,
  setTimeout,
  setInterval,
  clearTimeout: clearTimer,
  clearInterval: clearTimer,
});
// V8's own generator would give every fork of a zygote the same numbers.
Math.random = random;

// `Temporal` goes because only some builds of V8 have it.
for (const name of [
  "Deno",
  "__bootstrap",
  "WebAssembly",
  "SharedArrayBuffer",
  "Atomics",
  "Temporal",
]) {
  if (!Reflect.deleteProperty(globalThis, name)) throw new Error(`${name} could not be removed`);
}

ops.op_register(start, turn, settle);
