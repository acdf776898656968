// A body that the server holds, as a stream which asks for each chunk when it is read.

import { ReadableStream } from "ext:deno_web/06_streams.js";
import { transfer } from "../sdk.js";

/** @param {number} id @param {any} [signal] */
export function incomingStream(id, signal) {
  const close = () => transfer({ close: id });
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
      const chunk = await transfer({ read: id });
      if (chunk.length > 0) return controller.enqueue(chunk);
      controller.close();
      controller.byobRequest?.respond(0);
    },
    cancel: close,
  });
}
