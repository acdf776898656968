// `node:timers`, with `node:timers/promises` under `promises`.

import { clearTimer, setTimeout, timers } from "../timers.js";

/** @param {number} [delay] @param {unknown} [value] @param {{ signal?: any }} [options] */
function sleep(delay, value, { signal } = {}) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const timer = setTimeout(resolve, delay, value);
    signal?.addEventListener("abort", () => {
      clearTimer(timer);
      reject(signal.reason);
    });
  });
}

export default {
  ...timers,
  promises: {
    setTimeout: sleep,
    /** @param {unknown} [value] @param {object} [options] */
    setImmediate: (value, options) => sleep(0, value, options),
    /** @param {number} [delay] @param {unknown} [value] @param {object} [options] */
    async *setInterval(delay, value, options) {
      for (;;) yield await sleep(delay, value, options);
    },
  },
};
