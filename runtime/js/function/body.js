// A body that the server holds, as a stream which asks for each chunk when it is read.

import { ReadableStream } from "ext:deno_web/06_streams.js";
import { holding, transfer } from "../sdk.js";
import { AbortController } from "../web/abort.js";

export const VISITORS_BODY = 0;

/** @param {number} id @param {any} [signal] */
export function incomingStream(id, signal) {
  const reading = new AbortController();
  function close() {
    reading.abort();
    transfer({ close: id });
  }
  return new ReadableStream({
    type: "bytes",
    /** @param {any} controller */
    start(controller) {
      signal?.addEventListener("abort", () => {
        controller.error(signal.reason);
        close();
      });
    },
    /** @param {any} controller */
    async pull(controller) {
      const read = transfer({ read: id }, undefined, reading.signal);
      // What follows a fetch may be a write, so the run waits for it. It does not wait for a visitor.
      const chunk = await (id === VISITORS_BODY ? read : holding(read));
      if (chunk.length > 0) return controller.enqueue(chunk);
      controller.close();
      controller.byobRequest?.respond(0);
    },
    cancel: close,
  });
}
