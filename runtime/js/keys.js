// What WebCrypto and `node:crypto` share. An asymmetric key is a JWK, as in src/cell/crypto/key.rs.

import { concatenated, ops } from "./native.js";

/** @param {Uint8Array} bytes */
export const toBase64Url = (bytes) => bytes.toBase64({ alphabet: "base64url", omitPadding: true });

/** @param {string} text */
export const fromBase64Url = (text) => Uint8Array.fromBase64(text, { alphabet: "base64url" });

/** @param {Jwk} key @returns {Jwk} */
export function publicPart(key) {
  const fields = Object.entries(key).filter(([name]) => /^(kty|crv|n|e|x|y)$/.test(name));
  return /** @type {Jwk} */ (Object.fromEntries(fields));
}

/** An EC key's public point, uncompressed. @param {Jwk} key */
export function pointOf({ x = "", y = "" }) {
  return concatenated([Uint8Array.of(4), fromBase64Url(x), fromBase64Url(y)]);
}

/** @param {Jwk} key */
export function modulusBits({ n = "" }) {
  const bytes = fromBase64Url(n);
  return 8 * bytes.length - (Math.clz32(bytes[0]) - 24);
}

/** A hash, or with a key an HMAC. @param {string} hash @param {Uint8Array} data @param {Uint8Array} [key] */
export function digest(hash, data, key) {
  const hasher = ops.op_hash_new({ hash, key });
  ops.op_hash_update(hasher, data);
  return ops.op_hash_finish(hasher);
}
