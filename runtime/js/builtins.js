// The `node:` modules that exist here. src/builtins.rs lists them all, with advice for the others.

import { library } from "./native.js";

/** @param {string} name */
const module = (name) => library(`node/${name}`).default;

/** The ones that are not the default export of a file in node/. @type {Record<string, (name: string) => unknown>} */
const DERIVED = {
  "assert/strict": () => module("assert").strict,
  console: () => /** @type {any} */ (globalThis).console,
  module: () => ({ createRequire: library("modules").createRequire }),
  "path/posix": () => module("path"),
  perf_hooks: () => ({ performance: /** @type {any} */ (globalThis).performance }),
  "stream/consumers": () => library("node/stream").consumers,
  "stream/promises": () => module("stream").promises,
  "stream/web": () => ({
    ...library("web/streams"),
    ...library("web/encoding"),
    ...library("web/compression"),
  }),
  "timers/promises": () => module("timers").promises,
  "util/types": () => module("util").types,
};

/** @param {string} name Without `node:`. */
export const builtin = (name) => (DERIVED[name] ?? module)(name);
