// `KeyObject`, and keys to and from PEM, DER and JWK.

import { kKeyObject } from "../../deno/surroundings.js";
import { fromBase64Url, modulusBits, publicPart, toBase64Url } from "../../keys.js";
import { library, ops } from "../../native.js";
import { toBuffer, toBytes } from "../shared/bytes.js";
import { nodeError } from "../shared/errors.js";

/** The label in PEM of each DER format, as in `Format` in src/cell/crypto/key.rs. @type {Record<string, string>} */
const LABELS = {
  pkcs8: "PRIVATE KEY",
  spki: "PUBLIC KEY",
  sec1: "EC PRIVATE KEY",
  "pkcs1-private": "RSA PRIVATE KEY",
  "pkcs1-public": "RSA PUBLIC KEY",
};

/** OpenSSL's name for each curve. @type {Record<string, string>} */
const CURVES = { "P-256": "prime256v1", "P-384": "secp384r1", "P-521": "secp521r1" };

/** @param {string} message */
const invalidKey = (message) => nodeError("ERR_INVALID_ARG_VALUE", message, TypeError);

/** @param {string} name */
export function curveName(name) {
  const found = Object.keys(CURVES).find((crv) => crv === name || CURVES[crv] === name);
  if (found) return found;
  throw invalidKey(`There is no curve ${name}. Use one of: ${Object.values(CURVES).join(", ")}.`);
}

/** @param {string} type @param {string} side */
const formatOf = (type, side) => (type === "pkcs1" ? `pkcs1-${side}` : type);

/** @type {(key: KeyObject) => any} */
let materialOf;

export class KeyObject {
  /** A secret's bytes, or a JWK. */
  #material;

  static {
    materialOf = (key) => key.#material;
  }

  /** @param {"secret" | "public" | "private"} type @param {any} material */
  constructor(type, material) {
    this.type = type;
    this.#material = material;
  }

  /** @param {any} cryptoKey */
  static from(cryptoKey) {
    if (cryptoKey.type === "secret") return createSecretKey(cryptoKey[kKeyObject].data);
    const { type, data } = library("web/crypto").cryptoKeyExportNodeKeyMaterial(cryptoKey);
    return new KeyObject(type, ops.op_key_decode(type === "public" ? "spki" : "pkcs8", data));
  }

  get symmetricKeySize() {
    return this.#material.length;
  }

  get asymmetricKeyType() {
    const { kty, crv } = this.#material;
    return (kty === "OKP" ? crv : kty)?.toLowerCase();
  }

  get asymmetricKeyDetails() {
    const { kty, crv, e } = this.#material;
    if (kty === "EC") return { namedCurve: CURVES[crv] };
    if (kty !== "RSA") return kty && {};
    const publicExponent = BigInt(`0x${fromBase64Url(e).toHex()}`);
    return { modulusLength: modulusBits(this.#material), publicExponent };
  }

  /** @param {{ format?: string, type?: string, cipher?: string }} options */
  export({ format, type = "", cipher } = {}) {
    const material = this.#material;
    if (this.type === "secret") {
      return format === "jwk"
        ? { kty: "oct", k: toBase64Url(material) }
        : toBuffer(material.slice());
    }
    if (cipher) throw invalidKey("A key cannot be encrypted here. Export it without `cipher`.");
    if (format === "jwk") return { ...material };
    const form = formatOf(type, this.type);
    const der = toBuffer(ops.op_key_encode(form, material));
    if (format === "der") return der;
    const lines = der.toString("base64").replace(/.{1,64}/g, "$&\n");
    return `-----BEGIN ${LABELS[form]}-----\n${lines}-----END ${LABELS[form]}-----\n`;
  }

  /** @param {KeyObject} other */
  equals(other) {
    /** @param {KeyObject} key */
    const text = (key) => toBytes(JSON.stringify(key.export({ format: "jwk" })));
    return ops.op_equal(text(this), text(other));
  }

  get [Symbol.toStringTag]() {
    return "KeyObject";
  }
}

/** @param {string} text @returns {Jwk} */
function fromPem(text) {
  for (const [, label, body] of text.matchAll(/-----BEGIN ([A-Z ]+)-----([^-]*)-----END/g)) {
    const form = Object.keys(LABELS).find((known) => LABELS[known] === label);
    if (form) return ops.op_key_decode(form, toBytes(body, "base64"));
  }
  throw invalidKey("The key must be PEM with a key that is not encrypted, and not a certificate.");
}

/** An asymmetric key in any form that Node.js takes. @param {any} given @param {string} side @returns {Jwk} */
export function jwkOf(given, side) {
  if (given?.[Symbol.toStringTag] === "CryptoKey") return jwkOf(KeyObject.from(given), side);
  if (given instanceof KeyObject) {
    if (given.type === "secret") throw invalidKey("A secret key cannot stand for a key pair.");
    return materialOf(given);
  }
  if (!given?.key) return fromPem(toBuffer(toBytes(given), "latin1"));
  const { key, format, type, encoding } = given;
  if (format === "jwk") return ops.op_key_complete(key);
  if (format === "der") return ops.op_key_decode(formatOf(type, side), toBytes(key, encoding));
  return jwkOf(key, side);
}

/** @param {any} given @param {string} [encoding] @returns {Uint8Array} */
export function secretOf(given, encoding) {
  if (given?.[Symbol.toStringTag] === "CryptoKey") return secretOf(KeyObject.from(given));
  return toBytes(given instanceof KeyObject ? materialOf(given) : given, encoding);
}

/** @param {unknown} secret @param {string} [encoding] */
export const createSecretKey = (secret, encoding) =>
  new KeyObject("secret", Uint8Array.from(toBytes(secret, encoding)));

/** @param {unknown} given */
export const createPublicKey = (given) =>
  new KeyObject("public", publicPart(jwkOf(given, "public")));

/** @param {unknown} given */
export function createPrivateKey(given) {
  const key = jwkOf(given, "private");
  if (!key.d) throw invalidKey("This is a public key, where a private one is needed.");
  return new KeyObject("private", key);
}

/** @param {string} type @param {Record<string, any>} options @returns {KeyKind} */
function kindOf(type, { modulusLength: bits, publicExponent = 0x10001, namedCurve }) {
  const exponent = Uint8Array.fromHex(publicExponent.toString(16).padStart(8, "0"));
  if (type === "rsa") return { rsa: { bits, exponent } };
  if (type === "ec") return { ec: curveName(namedCurve) };
  if (type === "ed25519") return { okp: "Ed25519" };
  if (type === "x25519") return { okp: "X25519" };
  throw invalidKey(`There are no ${type} keys. Use rsa, ec, ed25519 or x25519.`);
}

/** @param {string} type @param {Record<string, any>} options */
export function generateKeyPairSync(type, options = {}) {
  const privateKey = new KeyObject("private", ops.op_key_generate(kindOf(type, options)));
  /** @param {KeyObject} key @param {object} [encoding] */
  const encoded = (key, encoding) => (encoding ? key.export(encoding) : key);
  return {
    publicKey: encoded(createPublicKey(privateKey), options.publicKeyEncoding),
    privateKey: encoded(privateKey, options.privateKeyEncoding),
  };
}
