// Random numbers, which must differ in each copy of a process.

import { bytesOf, ops } from "./native.js";

/** More than a key and an id take. Code that draws this much keeps it for later calls. */
const POOL_BYTES = 64;

/** @type {Int32Array | undefined} */
let state;
let drawn = 0;

/** Whether copies of this process would all hand out the same bytes as random. */
export const mayHoldPool = () => drawn > POOL_BYTES;

export function reseed() {
  state = undefined;
}

/** @template {ArrayBufferView} T @param {T} array */
export function fillRandom(array) {
  drawn += array.byteLength;
  ops.op_random(bytesOf(array));
  return array;
}

/** One step of the sfc32 generator. @param {Int32Array} s */
function next(s) {
  const result = (s[0] + s[1] + s[3]++) | 0;
  s[0] = s[1] ^ (s[1] >>> 9);
  s[1] = s[2] + (s[2] << 3);
  s[2] = ((s[2] << 21) | (s[2] >>> 11)) + result;
  return result;
}

export function random() {
  if (!state) ops.op_random(bytesOf((state = new Int32Array(4))));
  return ((next(state) >>> 5) * 2 ** 26 + (next(state) >>> 6)) / 2 ** 53;
}

export function randomUUID() {
  const bytes = fillRandom(new Uint8Array(16));
  bytes[6] = (bytes[6] & 0x0f) | 0x40;
  bytes[8] = (bytes[8] & 0x3f) | 0x80;
  return bytes.toHex().replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}
