// The `process` of a function, and of a package. It describes no machine.

import { queueMicrotask } from "../run.js";
import { performance } from "../timers.js";
import shared from "./shared/process.cjs";

/** @param {Function} callback @param {unknown[]} args */
export function nextTick(callback, ...args) {
  queueMicrotask(() => callback(...args));
}

const nanoseconds = () => BigInt(Math.round(performance.now() * 1e6));

function hrtime([seconds, nanos] = [0, 0]) {
  const since = Number(nanoseconds()) - seconds * 1e9 - nanos;
  return [Math.floor(since / 1e9), since % 1e9];
}
hrtime.bigint = nanoseconds;

/** @param {unknown} warning */
export function emitWarning(warning) {
  /** @type {any} */ (globalThis).console.warn(String(warning));
}

/** Nothing emits on it. @returns {object} */
const ignoreListener = () => process;

const process = Object.assign(shared, {
  /** @type {Record<string, string>} */
  env: { NODE_ENV: "production" },
  argv: [],
  platform: "linux",
  // The interface that the `node:` modules follow. `versions.node` would promise files and sockets.
  version: "v22.0.0",
  versions: {},
  // Adapters look here to learn that secrets are in `process.env`.
  release: { name: "node" },
  cwd: () => "/",
  uptime: () => performance.now() / 1000,
  nextTick,
  hrtime,
  emitWarning,
  on: ignoreListener,
  once: ignoreListener,
  off: ignoreListener,
  removeListener: ignoreListener,
});

export default process;
