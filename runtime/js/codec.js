// Compresses or decompresses, for the web's streams and for `node:zlib`.

import { concatenated, ops } from "./native.js";

/** As `Flush` in src/cell/codec.rs. */
export const Flush = { NONE: 0, SYNC: 1, FINISH: 2 };

const STEP_BYTES = 64 << 10;
const GZIP_FIRST_BYTE = 0x1f;

/** @typedef {{ format: string, decodes: boolean, level?: number, dictionary?: Uint8Array }} Settings */

/** @param {string} code @param {string} message */
const failure = (code, message) => Object.assign(new Error(message), { code });

export class Codec {
  #settings;
  #native;
  #hasEnded = false;
  /** Whether bytes came after the end of the compressed data. */
  hasExcess = false;

  /** @param {Settings} settings @param {boolean} [joinsMembers] A gzip file may be several, end to end. */
  constructor(settings, joinsMembers = false) {
    this.#settings = settings;
    this.#native = ops.op_codec_new(settings);
    this.joinsMembers = joinsMembers;
  }

  /** Yields the output in pieces, so that a small input cannot fill the memory unseen.
   * @param {Uint8Array} input @param {number} flush */
  *pieces(input, flush) {
    for (let isFull = true; isFull || input.length > 0;) {
      if (this.#hasEnded && !this.#resumes(input)) break;
      const output = new Uint8Array(STEP_BYTES);
      const { read, written, ended } = this.#step(input, output, flush);
      input = input.subarray(read);
      this.#hasEnded = ended;
      isFull = written === STEP_BYTES;
      if (written > 0) yield isFull ? output : output.slice(0, written);
    }
    if (flush === Flush.FINISH && !this.#hasEnded) {
      throw failure("Z_BUF_ERROR", "unexpected end of file");
    }
  }

  /** @param {Uint8Array} input @param {number} flush */
  push(input, flush) {
    return concatenated([...this.pieces(input, flush)]);
  }

  /** @param {Uint8Array} input What follows the end. */
  #resumes(input) {
    if (this.joinsMembers && input[0] === GZIP_FIRST_BYTE) {
      this.#native = ops.op_codec_new(this.#settings);
      return true;
    }
    this.hasExcess ||= input.length > 0;
    return false;
  }

  /** @param {Uint8Array} input @param {Uint8Array} output @param {number} flush */
  #step(input, output, flush) {
    try {
      return ops.op_codec_step(this.#native, input, output, flush);
    } catch (error) {
      throw failure("Z_DATA_ERROR", /** @type {Error} */ (error).message);
    }
  }
}
