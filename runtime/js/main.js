// Sets the globals that a snippet sees, and removes the others.

import { console } from "./console.js";
import { defineGlobals, defineLibrary } from "./globals.js";
import { core, library, ops } from "./native.js";
import { random } from "./random.js";
import { queueMicrotask, reportError, start, turn } from "./run.js";
import { r, settle } from "./sdk.js";
import { clearTimer, performance, setImmediate, setInterval, setTimeout } from "./timers.js";

/** @param {unknown} value @param {{ transfer?: ArrayBuffer[] }} [options] */
function structuredClone(value, options) {
  try {
    const clone = core.structuredClone(value);
    for (const buffer of options?.transfer ?? []) buffer.transfer(0);
    return clone;
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
    throw new (library("web/exception").DOMException)(error.message, "DataCloneError");
  }
}

defineLibrary();
defineGlobals({
  r,
  console,
  self: globalThis,
  global: globalThis,
  navigator: { userAgent: "runcell" },
  require: (/** @type {string} */ specifier) => library("modules").load(specifier, ""),
  structuredClone,
  performance,
  queueMicrotask,
  reportError,
  setTimeout,
  setInterval,
  setImmediate,
  clearTimeout: clearTimer,
  clearInterval: clearTimer,
  clearImmediate: clearTimer,
});
// V8's own generator would give every fork of a zygote the same numbers.
Math.random = random;

for (const name of ["Deno", "__bootstrap", "WebAssembly", "SharedArrayBuffer", "Atomics"]) {
  if (!Reflect.deleteProperty(globalThis, name)) throw new Error(`${name} could not be removed`);
}

ops.op_register(start, turn, settle);
