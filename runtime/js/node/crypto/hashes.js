// `createHash` and `createHmac`.

import { ops } from "../../native.js";
import { toBuffer, toBytes } from "../shared/bytes.js";
import { nodeError } from "../shared/errors.js";
import { LazyTransform } from "../shared/transform.js";
import { secretOf } from "./keys.js";

/** As `Hash` in src/cell/crypto/hash.rs. */
const HASHES = [
  "MD5",
  "SHA-1",
  "SHA-224",
  "SHA-256",
  "SHA-384",
  "SHA-512",
  "SHA3-256",
  "SHA3-384",
  "SHA3-512",
];

/** @param {string} name */
const plain = (name) => name.toLowerCase().replace(/^rsa-|withrsaencryption$|^ecdsa-with-|-/g, "");

export const getHashes = () => HASHES.map((name) => name.toLowerCase().replace("sha-", "sha"));

/** @param {string} name */
export function hashName(name) {
  const found = HASHES.find((known) => plain(known) === plain(String(name)));
  if (found) return found;
  const message = `There is no digest ${name}. Use one of: ${getHashes().join(", ")}.`;
  throw nodeError("ERR_CRYPTO_INVALID_DIGEST", message);
}

class Hash extends LazyTransform {
  #hasher;
  #isFinished = false;

  /** @param {object} hasher */
  constructor(hasher) {
    super();
    this.#hasher = hasher;
  }

  #unfinished() {
    if (this.#isFinished) throw nodeError("ERR_CRYPTO_HASH_FINALIZED", "Digest already called");
    return this.#hasher;
  }

  /** @param {unknown} data @param {string} [encoding] */
  update(data, encoding) {
    ops.op_hash_update(this.#unfinished(), toBytes(data, encoding));
    return this;
  }

  copy() {
    return new Hash(ops.op_hash_copy(this.#unfinished()));
  }

  /** @param {string} [encoding] */
  digest(encoding) {
    const bytes = ops.op_hash_finish(this.#unfinished());
    this.#isFinished = true;
    return toBuffer(bytes, encoding);
  }

  finish() {
    return toBuffer(ops.op_hash_finish(this.#hasher));
  }
}

/** @param {string} name */
export const createHash = (name) => new Hash(ops.op_hash_new({ hash: hashName(name) }));

/** @param {string} name @param {unknown} key @param {{ encoding?: string }} [options] */
export const createHmac = (name, key, options) =>
  new Hash(ops.op_hash_new({ hash: hashName(name), key: secretOf(key, options?.encoding) }));
