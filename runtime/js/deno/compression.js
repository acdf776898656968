// `ext:core/ops` for compression streams. The crate's own take data that is cut short for whole.

import { Codec, Flush } from "../codec.js";
import { bytesOf } from "../native.js";

/** @param {Codec} codec @param {Uint8Array} input @param {number} flush */
function push(codec, input, flush) {
  try {
    return codec.push(input, flush);
  } catch (cause) {
    throw cause instanceof RangeError ? cause : new TypeError(/** @type {Error} */ (cause).message);
  }
}

/** @param {Codec} codec */
function refuseExcess(codec) {
  if (codec.hasExcess) throw new TypeError("Bytes follow the end of the compressed data.");
}

/** @param {string} format @param {boolean} decodes */
export const op_compression_new = (format, decodes) => new Codec({ format, decodes }, true);

/** @param {Codec} codec @param {ArrayBufferView} chunk */
export function op_compression_write(codec, chunk) {
  refuseExcess(codec);
  return push(codec, bytesOf(chunk), Flush.NONE);
}

/** @param {Codec} codec @param {boolean} isWanted False if the stream was cancelled. */
export function op_compression_finish(codec, isWanted) {
  if (!isWanted) return undefined;
  refuseExcess(codec);
  return push(codec, new Uint8Array(0), Flush.FINISH);
}
