// Random numbers. Nothing here may run in the zygote, or its cells would share the state.

import { bytesOf, ops } from "./native.js";

/** @type {Int32Array | undefined} */
let state;

/** One step of the sfc32 generator. @param {Int32Array} s */
function next(s) {
  const result = (s[0] + s[1] + s[3]++) | 0;
  s[0] = s[1] ^ (s[1] >>> 9);
  s[1] = s[2] + (s[2] << 3);
  s[2] = ((s[2] << 21) | (s[2] >>> 11)) + result;
  return result;
}

export function random() {
  state ??= crypto.getRandomValues(new Int32Array(4));
  return ((next(state) >>> 5) * 2 ** 26 + (next(state) >>> 6)) / 2 ** 53;
}

export const crypto = {
  /** @template {ArrayBufferView} T @param {T} array */
  getRandomValues(array) {
    if (!ArrayBuffer.isView(array) || /^(Float|DataView)/.test(array.constructor.name)) {
      throw new TypeError("getRandomValues takes an array of integers, such as a Uint8Array.");
    }
    if (array.byteLength > 65536)
      throw new RangeError("getRandomValues fills at most 65536 bytes at a time.");
    ops.op_random(bytesOf(array));
    return array;
  },

  randomUUID() {
    const bytes = crypto.getRandomValues(new Uint8Array(16));
    bytes[6] = (bytes[6] & 0x0f) | 0x40;
    bytes[8] = (bytes[8] & 0x3f) | 0x80;
    const hex = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
    return hex.replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  },
};
