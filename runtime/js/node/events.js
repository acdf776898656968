// `node:events`. The emitter is a plain function, since old packages call it without `new`.

import EventEmitter from "events";
import { addAbortListener, getEventListeners, getMaxListeners, on, once } from "unenv/node/events";

export default Object.assign(EventEmitter, {
  addAbortListener,
  getEventListeners,
  getMaxListeners,
  on,
  once,
  errorMonitor: Symbol.for("events.errorMonitor"),
  /** @param {number} most @param {any[]} targets */
  setMaxListeners(most, ...targets) {
    if (targets.length === 0) EventEmitter.defaultMaxListeners = most;
    for (const target of targets) target.setMaxListeners?.(most);
  },
});
