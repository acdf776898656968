// `node:crypto`, on the same native functions as WebCrypto.

import { bytesOf, library, ops } from "../native.js";
import { fillRandom, randomUUID } from "../random.js";
import * as ciphers from "./crypto/ciphers.js";
import { createHash, createHmac, getHashes, hashName } from "./crypto/hashes.js";
import {
  KeyObject,
  createPrivateKey,
  createPublicKey,
  createSecretKey,
  generateKeyPairSync,
  secretOf,
} from "./crypto/keys.js";
import * as signatures from "./crypto/signatures.js";
import { toBuffer, toBytes } from "./shared/bytes.js";
import { nodeError, withCallback } from "./shared/errors.js";

/** As `run`, or as its callback form if a callback comes last. @param {(...args: any[]) => unknown} run */
const eitherForm =
  (run) =>
  (/** @type {unknown[]} */ ...args) =>
    (typeof args.at(-1) === "function" ? withCallback(run) : run)(...args);

/** @param {ArrayBufferView | ArrayBuffer} target @param {number} [size] */
function randomFillSync(target, offset = 0, size) {
  const unit = /** @type {Uint8Array} */ (target).BYTES_PER_ELEMENT ?? 1;
  const end = size === undefined ? undefined : (offset + size) * unit;
  fillRandom(bytesOf(target).subarray(offset * unit, end));
  return target;
}

/** @param {number[]} bounds */
function randomInt(...bounds) {
  const [least, end] = bounds.length < 2 ? [0, ...bounds] : bounds;
  const range = end - least;
  if (![least, end].every(Number.isSafeInteger) || range <= 0 || range >= 2 ** 48) {
    const message = "randomInt takes integers, with max above min by less than 2^48.";
    throw nodeError("ERR_OUT_OF_RANGE", message, RangeError);
  }
  // Drawing again above this keeps every number equally likely.
  const fairEnd = 2 ** 48 - (2 ** 48 % range);
  for (;;) {
    const drawn = toBuffer(fillRandom(new Uint8Array(6))).readUIntBE(0, 6);
    if (drawn < fairEnd) return least + (drawn % range);
  }
}

/** @param {Derivation} method @param {unknown} secret @param {unknown} salt @param {number} length */
function derive(method, secret, salt, length) {
  const output = new Uint8Array(length);
  ops.op_derive(method, secretOf(secret), toBytes(salt), output);
  return toBuffer(output);
}

/** @param {unknown} password @param {unknown} salt @param {number} iterations @param {number} length @param {string} hash */
function pbkdf2Sync(password, salt, iterations, length, hash) {
  return derive({ pbkdf2: { hash: hashName(hash), iterations } }, password, salt, length);
}

/** @param {string} hash @param {unknown} secret @param {unknown} salt @param {unknown} info @param {number} length */
function hkdfSync(hash, secret, salt, info, length) {
  return derive({ hkdf: { hash: hashName(hash), info: toBytes(info) } }, secret, salt, length)
    .buffer;
}

/** @param {unknown} password @param {unknown} salt @param {number} length @param {Record<string, number>} options */
function scryptSync(password, salt, length, options = {}) {
  const { cost = 16384, blockSize = 8, parallelization = 1, maxmem = 32 << 20 } = options;
  const { N: n = cost, r = blockSize, p = parallelization } = options;
  if (128 * n * r > maxmem) {
    const message = "scrypt would need more memory than maxmem.";
    throw nodeError("ERR_CRYPTO_INVALID_SCRYPT_PARAMS", message, RangeError);
  }
  return derive({ scrypt: { n, r, p } }, password, salt, length);
}

/** @param {ArrayBufferView} a @param {ArrayBufferView} b */
function timingSafeEqual(a, b) {
  if (bytesOf(a).length !== bytesOf(b).length) {
    const message = "Input buffers must have the same byte length";
    throw nodeError("ERR_CRYPTO_TIMING_SAFE_EQUAL_LENGTH", message, RangeError);
  }
  return ops.op_equal(bytesOf(a), bytesOf(b));
}

const generateKeyPair = withCallback(generateKeyPairSync, (pair) => [
  pair.publicKey,
  pair.privateKey,
]);
Object.assign(generateKeyPair, {
  /** @param {string} type @param {object} options */
  [Symbol.for("nodejs.util.promisify.custom")]: async (type, options) =>
    generateKeyPairSync(type, options),
});

const webcrypto = library("web/crypto").crypto;

export default {
  ...ciphers,
  ...signatures,
  sign: eitherForm(signatures.sign),
  verify: eitherForm(signatures.verify),
  createHash,
  createHmac,
  getHashes,
  /** @param {string} name @param {unknown} data */
  hash: (name, data, encoding = "hex") => createHash(name).update(data).digest(encoding),
  KeyObject,
  createPrivateKey,
  createPublicKey,
  createSecretKey,
  generateKeyPair,
  generateKeyPairSync,
  hkdf: withCallback(hkdfSync),
  hkdfSync,
  pbkdf2: withCallback(pbkdf2Sync),
  pbkdf2Sync,
  scrypt: withCallback(scryptSync),
  scryptSync,
  randomBytes: eitherForm((size) => toBuffer(fillRandom(new Uint8Array(size)))),
  randomFill: withCallback(randomFillSync),
  randomFillSync,
  randomInt: eitherForm(randomInt),
  randomUUID,
  timingSafeEqual,
  /** @param {ArrayBufferView} array */
  getRandomValues: (array) => webcrypto.getRandomValues(array),
  subtle: webcrypto.subtle,
  webcrypto,
};
