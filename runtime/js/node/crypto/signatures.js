// What a key pair does: signing, encrypting with RSA, and agreeing on a secret.

import { digest, fromBase64Url, modulusBits, pointOf, toBase64Url } from "../../keys.js";
import { concatenated, ops } from "../../native.js";
import { toBuffer, toBytes } from "../shared/bytes.js";
import { nodeError } from "../shared/errors.js";
import { LazyTransform } from "../shared/transform.js";
import { hashName } from "./hashes.js";
import { curveName, jwkOf } from "./keys.js";

export const constants = {
  RSA_PKCS1_PADDING: 1,
  RSA_PKCS1_OAEP_PADDING: 4,
  RSA_PKCS1_PSS_PADDING: 6,
  RSA_PSS_SALTLEN_DIGEST: -1,
  RSA_PSS_SALTLEN_MAX_SIGN: -2,
  RSA_PSS_SALTLEN_AUTO: -2,
};

const NOTHING = new Uint8Array(0);

/** The lengths that a PSS salt may have, from the one to sign with. @param {Jwk} key @param {string} hash @param {number} [given] */
function saltLengths(key, hash, given = constants.RSA_PSS_SALTLEN_AUTO) {
  const hashBytes = digest(hash, NOTHING).length;
  if (given !== constants.RSA_PSS_SALTLEN_AUTO) return [given < 0 ? hashBytes : given];
  const most = Math.ceil((modulusBits(key) - 1) / 8) - hashBytes - 2;
  return [most, hashBytes, ...Array(most).keys()];
}

/** @param {string | null} algorithm @param {Jwk} key @param {any} options @returns {Scheme[]} */
function schemesOf(algorithm, key, { padding, saltLength, dsaEncoding }) {
  const hash = hashName(algorithm ?? "sha256");
  if (padding !== constants.RSA_PKCS1_PSS_PADDING)
    return [{ hash, der: dsaEncoding !== "ieee-p1363" }];
  return saltLengths(key, hash, saltLength).map((salt) => ({ hash, salt }));
}

/** @param {string | null} algorithm @param {unknown} data @param {unknown} given */
export function sign(algorithm, data, given) {
  const key = jwkOf(given, "private");
  return toBuffer(ops.op_sign(key, schemesOf(algorithm, key, given)[0], toBytes(data)));
}

/** @param {string | null} algorithm @param {unknown} data @param {unknown} given @param {unknown} signature */
export function verify(algorithm, data, given, signature) {
  const key = jwkOf(given, "public");
  return schemesOf(algorithm, key, given).some((scheme) =>
    ops.op_verify(key, scheme, toBytes(data), toBytes(signature)),
  );
}

class Signer extends LazyTransform {
  #algorithm;
  /** @type {Uint8Array[]} */
  #parts = [];

  /** @param {string} algorithm */
  constructor(algorithm) {
    super();
    this.#algorithm = hashName(algorithm);
  }

  /** @param {unknown} data @param {string} [encoding] */
  update(data, encoding) {
    this.#parts.push(Uint8Array.from(toBytes(data, encoding)));
    return this;
  }

  /** @param {unknown} key @param {string} [encoding] */
  sign(key, encoding) {
    return toBuffer(sign(this.#algorithm, concatenated(this.#parts), key), encoding);
  }

  /** @param {unknown} key @param {unknown} signature @param {string} [encoding] */
  verify(key, signature, encoding) {
    return verify(this.#algorithm, concatenated(this.#parts), key, toBytes(signature, encoding));
  }

  finish() {}
}

/** @param {string} algorithm */
export const createSign = (algorithm) => new Signer(algorithm);
export const createVerify = createSign;

/** @param {boolean} encrypts */
const rsaCrypt = (encrypts) => (/** @type {any} */ given, /** @type {unknown} */ data) => {
  const { padding = constants.RSA_PKCS1_OAEP_PADDING, oaepHash = "sha1", oaepLabel = "" } = given;
  if (padding !== constants.RSA_PKCS1_OAEP_PADDING) {
    throw nodeError("ERR_INVALID_ARG_VALUE", "RSA encrypts only with OAEP padding.", TypeError);
  }
  const key = jwkOf(given, encrypts ? "public" : "private");
  const settings = { hash: hashName(oaepHash), label: toBytes(oaepLabel), encrypts };
  return toBuffer(ops.op_rsa_crypt(key, settings, toBytes(data)));
};

export const publicEncrypt = rsaCrypt(true);
export const privateDecrypt = rsaCrypt(false);

/** @param {{ privateKey: unknown, publicKey: unknown }} keys */
export const diffieHellman = ({ privateKey, publicKey }) =>
  toBuffer(ops.op_agree(jwkOf(privateKey, "private"), jwkOf(publicKey, "public")));

/** @param {string} curve */
export function createECDH(curve) {
  const crv = curveName(curve);
  /** @type {Jwk} */
  let key;
  /** @param {string} [encoding] */
  function getPublicKey(encoding, format = "uncompressed") {
    const point = pointOf(key);
    if (format === "uncompressed") return toBuffer(point, encoding);
    if (format !== "compressed")
      throw nodeError(
        "ERR_CRYPTO_ECDH_INVALID_FORMAT",
        `Invalid ECDH format: ${format}`,
        TypeError,
      );
    const isOdd = point[point.length - 1] & 1;
    return toBuffer(point.slice(0, (point.length + 1) / 2).with(0, 2 + isOdd), encoding);
  }
  return {
    getPublicKey,
    /** @param {string} [encoding] */
    getPrivateKey: (encoding) => toBuffer(fromBase64Url(key.d ?? ""), encoding),
    /** @param {string} [encoding] @param {string} [format] */
    generateKeys(encoding, format) {
      key = ops.op_key_generate({ ec: crv });
      return getPublicKey(encoding, format);
    },
    /** @param {unknown} secret @param {string} [encoding] */
    setPrivateKey(secret, encoding) {
      key = ops.op_key_complete({ kty: "EC", crv, d: toBase64Url(toBytes(secret, encoding)) });
    },
    /** @param {unknown} point @param {string} [from] @param {string} [to] */
    computeSecret: (point, from, to) =>
      toBuffer(ops.op_agree(key, ops.op_key_from_point(crv, toBytes(point, from))), to),
  };
}
