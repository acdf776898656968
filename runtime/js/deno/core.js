// `ext:core/mod.js` for Deno's web APIs: deno_core, on our event loop and not its own.

import { core as native, primordials as originals } from "../native.js";
import { random } from "../random.js";
import { reportError } from "../run.js";
import { setTimeout } from "../timers.js";

export const core = {
  __proto__: native,
  /** @param {unknown} _ @param {boolean} __ @param {number} delay @param {() => void} task */
  queueSystemTimer: (_, __, delay, task) => setTimeout(task, delay),
  reportUnhandledException: reportError,
  /** @param {unknown} error */
  destructureError: (error) => ({
    exceptionMessage: error instanceof Error ? error.message : "Uncaught",
    frames: [{ fileName: "", lineNumber: 0, columnNumber: 0 }],
  }),
};

export const primordials = {
  __proto__: originals,
  // A form's boundary comes from it, and must not be the same in every cell.
  MathRandom: random,
  // A cell runs no finalizers, so a real one would keep each Blob's bytes for ever.
  SafeFinalizationRegistry: class {
    register() {}
    unregister() {}
  },
};

export const internals = {};
