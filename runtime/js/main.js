// Sets the globals that a snippet sees, and removes the others.

import { structuredClone } from "./clone.js";
import { console } from "./console.js";
import { defineGlobals, defineLibrary } from "./globals.js";
import { hideProbes } from "./misreads.js";
import { library, ops } from "./native.js";
import { random } from "./random.js";
import { queueMicrotask, reportError, start, turn } from "./run.js";
import { r, settle } from "./sdk.js";
import { performance, timers } from "./timers.js";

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
  ...timers,
});
// V8's own generator would give every fork of a zygote the same numbers.
Math.random = random;
hideProbes();

for (const name of ["Deno", "__bootstrap", "WebAssembly", "SharedArrayBuffer", "Atomics"]) {
  if (!Reflect.deleteProperty(globalThis, name)) throw new Error(`${name} could not be removed`);
}

ops.op_register(start, turn, settle);
