// The digests and HMACs of `crypto.subtle`.

import { bytesOf, ops } from "./native.js";

/** @typedef {string | { name: string, hash?: Algorithm }} Algorithm */
/** @typedef {ArrayBuffer | ArrayBufferView} Data */

/** @type {WeakMap<object, { hash: string, bytes: Uint8Array }>} */
const keys = new WeakMap();

/** @param {Algorithm} [algorithm] */
const nameOf = (algorithm) =>
  String(typeof algorithm === "object" ? algorithm.name : algorithm).toUpperCase();

/** @param {string} what */
function unsupported(what) {
  const message = `crypto.subtle has SHA-1, SHA-256, SHA-384, SHA-512 and HMAC with raw keys, but not ${what}.`;
  return Object.assign(new Error(message), { name: "NotSupportedError" });
}

/** @param {string} name @param {Uint8Array | undefined} key @param {Data} data */
function hash(name, key, data) {
  const bytes = ops.op_hash(name, key !== undefined, key ?? new Uint8Array(0), bytesOf(data));
  if (bytes === null) throw unsupported(name);
  return bytes;
}

/** @param {Algorithm} algorithm @param {object} key @param {Data} data */
function sign(algorithm, key, data) {
  const secret = keys.get(key);
  if (nameOf(algorithm) !== "HMAC") throw unsupported(nameOf(algorithm));
  if (!secret) throw new TypeError("The key must come from crypto.subtle.importKey.");
  return hash(secret.hash, secret.bytes, data);
}

export const subtle = {
  /** @param {Algorithm} algorithm @param {Data} data */
  digest: async (algorithm, data) => hash(nameOf(algorithm), undefined, data).buffer,

  /** @param {string} format @param {Data} data @param {Algorithm} algorithm @param {boolean} extractable @param {string[]} usages */
  async importKey(format, data, algorithm, extractable, usages) {
    if (format !== "raw" || typeof algorithm !== "object" || nameOf(algorithm) !== "HMAC") {
      throw unsupported(`${format} ${nameOf(algorithm)} keys`);
    }
    const name = nameOf(algorithm.hash);
    const key = {
      type: "secret",
      extractable,
      usages,
      algorithm: { name: "HMAC", hash: { name } },
    };
    keys.set(key, { hash: name, bytes: bytesOf(data).slice() });
    return key;
  },

  /** @param {Algorithm} algorithm @param {object} key @param {Data} data */
  sign: async (algorithm, key, data) => sign(algorithm, key, data).buffer,

  /** Takes the same time wherever the signatures differ.
   * @param {Algorithm} algorithm @param {object} key @param {Data} signature @param {Data} data */
  async verify(algorithm, key, signature, data) {
    const [expected, given] = [sign(algorithm, key, data), bytesOf(signature)];
    return (
      expected.reduce(
        (difference, byte, i) => difference | (byte ^ given[i]),
        expected.length ^ given.length,
      ) === 0
    );
  },
};
