// `ext:core/ops` for WebCrypto. The crate's own need threads, which a cell cannot start.

import { DOMException } from "ext:deno_web/01_dom_exception.js";
import { digest, fromBase64Url, modulusBits, pointOf, publicPart, toBase64Url } from "../keys.js";
import { bytesOf, concatenated, ops } from "../native.js";
import { fillRandom } from "../random.js";

export { randomUUID as op_crypto_random_uuid } from "../random.js";
export { digest as op_crypto_subtle_digest, toBase64Url as op_crypto_base64url_encode };

/** Deno's name for each argument of an operation. `key.data` is a secret's bytes, or a JWK.
 * @typedef {Record<string, any>} Given */

const MOST_RANDOM_BYTES = 65536;
const BLOCK_BYTES = 16;

/** @template {Function} T @param {string} name @param {T} operation @returns {T} */
function failingAs(name, operation) {
  return /** @type {any} */ (
    (/** @type {unknown[]} */ ...args) => {
      try {
        return operation(...args);
      } catch (error) {
        if (error instanceof DOMException) throw error;
        throw new DOMException(/** @type {Error} */ (error).message, name);
      }
    }
  );
}

/** @template {Function} T @param {T} run */
const operation = (run) => failingAs("OperationError", run);

/** @param {string} name @returns {never} */
function unsupported(name) {
  throw new DOMException(`${name} is not supported.`, "NotSupportedError");
}

export const op_crypto_base64url_decode = failingAs("DataError", fromBase64Url);

/** @param {Uint8Array} bytes */
export function op_crypto_get_random_values(bytes) {
  if (bytes.byteLength > MOST_RANDOM_BYTES) {
    throw new DOMException("It fills at most 65536 bytes at a time.", "QuotaExceededError");
  }
  fillRandom(bytes);
}

export const op_crypto_generate_key = operation((/** @type {Given} */ given) => {
  const { algorithm, modulusLength: bits, publicExponent: exponent, namedCurve: crv } = given;
  if (algorithm === "RSA") return ops.op_key_generate({ rsa: { bits, exponent } });
  if (algorithm === "EC") return ops.op_key_generate({ ec: crv });
  const length = given.length ?? (/^SHA-(1|256)$/.test(given.hash) ? 512 : 1024);
  const secret = new Uint8Array(Math.ceil(length / 8));
  ops.op_random(secret);
  return secret;
});

/** @param {Given} given @param {Given} data @returns {Jwk} */
function readKey({ namedCurve: crv }, data) {
  const [[form, value]] = Object.entries(data);
  if (form === "raw") return ops.op_key_from_point(crv, value);
  if (!form.startsWith("jwk")) return ops.op_key_decode(form, value);
  const key = { ...value, ...(crv ? { kty: "EC", crv } : { kty: "RSA" }) };
  return ops.op_key_complete(form.startsWith("jwkPublic") ? publicPart(key) : key);
}

export const op_crypto_import_key = failingAs(
  "DataError",
  (/** @type {Given} */ given, /** @type {Given} */ data) => {
    if (data.jwkSecret) return { rawData: { data: fromBase64Url(data.jwkSecret.k) } };
    const key = readKey(given, data);
    const wanted = given.namedCurve ?? "RSA";
    if ((key.crv ?? key.kty) !== wanted) throw new Error(`The key is not for ${wanted}.`);
    const size = key.e && { modulusLength: modulusBits(key), publicExponent: fromBase64Url(key.e) };
    return { rawData: { data: key }, ...size };
  },
);

export const op_crypto_export_key = operation(
  (/** @type {Given} */ { format }, /** @type {Given} */ { data: key }) => {
    if (format === "jwksecret") return { k: toBase64Url(key) };
    if (format === "jwkpublic") return publicPart(key);
    if (format === "jwkprivate") return key;
    return format === "raw" ? pointOf(key) : ops.op_key_encode(format, key);
  },
);

/** @param {Given} given @returns {Scheme} */
function schemeOf({ algorithm, hash, saltLength }) {
  return { hash, salt: algorithm === "RSA-PSS" ? saltLength : undefined };
}

export const op_crypto_sign_key = operation(
  (/** @type {Given} */ given, /** @type {Uint8Array} */ data) =>
    given.algorithm === "HMAC"
      ? digest(given.hash, data, given.key.data)
      : ops.op_sign(given.key.data, schemeOf(given), data),
);

export const op_crypto_verify_key = operation(
  (/** @type {Given} */ given, /** @type {Uint8Array} */ data) =>
    given.algorithm === "HMAC"
      ? ops.op_equal(digest(given.hash, data, given.key.data), given.signature)
      : ops.op_verify(given.key.data, schemeOf(given), data, given.signature),
);

export const op_crypto_derive_bits = operation(
  (/** @type {Given} */ given, /** @type {Uint8Array} */ salt) => {
    const { algorithm, key, hash, info, iterations, length } = given;
    if (algorithm === "ECDH") return ops.op_agree(key.data, given.publicKey.data);
    const method =
      algorithm === "HKDF" ? { hkdf: { hash, info } } : { pbkdf2: { hash, iterations } };
    const output = new Uint8Array(length / 8);
    ops.op_derive(method, key.data, salt, output);
    return output;
  },
);

/** @param {CipherSettings} settings @param {Uint8Array} data @param {Given} [extras] */
function runCipher(settings, data, { aad, tag } = {}) {
  const cipher = ops.op_cipher_new(settings);
  const body = ops.op_cipher_update(cipher, data);
  const end = ops.op_cipher_finish(cipher, { pads: true, aad, tag });
  return { output: concatenated([body, end.output]), tag: end.tag };
}

/** Only the last `ctrLength` bits count up, and they wrap. @param {Given} given @param {Uint8Array} data */
function counterMode({ key, counter, ctrLength }, data) {
  const range = 1n << BigInt(ctrLength);
  if (BigInt(Math.ceil(data.length / BLOCK_BYTES)) > range) throw new Error("The counter repeats.");
  const start = BigInt(`0x${counter.toHex()}`);
  const beforeWrap = Number(range - (start % range)) * BLOCK_BYTES;
  const wrapped = Uint8Array.fromHex((start - (start % range)).toString(16).padStart(32, "0"));
  /** @param {Uint8Array} iv @param {Uint8Array} part */
  const run = (iv, part) =>
    runCipher({ mode: "ctr", key: key.data, iv, encrypts: true }, part).output;
  return concatenated([
    run(counter, data.subarray(0, beforeWrap)),
    run(wrapped, data.subarray(beforeWrap)),
  ]);
}

/** @param {Given} given @param {Uint8Array} data @param {boolean} encrypts */
function galoisMode({ key, iv, additionalData: aad, tagLength }, data, encrypts) {
  const settings = { mode: "gcm", key: key.data, iv, encrypts };
  const tagBytes = tagLength / 8;
  if (encrypts) {
    const { output, tag } = runCipher(settings, data, { aad });
    return concatenated([output, tag.subarray(0, tagBytes)]);
  }
  return runCipher(settings, data.subarray(0, -tagBytes), { aad, tag: data.subarray(-tagBytes) })
    .output;
}

/** @param {boolean} encrypts */
const crypt = (encrypts) =>
  operation((/** @type {Given} */ given, /** @type {Uint8Array} */ data) => {
    const { algorithm, key, iv, hash, label } = given;
    switch (algorithm) {
      case "RSA-OAEP":
        return ops.op_rsa_crypt(key.data, { hash, label, encrypts }, data);
      case "AES-CBC":
        return runCipher({ mode: "cbc", key: key.data, iv, encrypts }, data).output;
      case "AES-CTR":
        return counterMode(given, data);
      case "AES-GCM":
        return galoisMode(given, data, encrypts);
      default:
        return unsupported(algorithm);
    }
  });

export const op_crypto_encrypt = crypt(true);
export const op_crypto_decrypt = crypt(false);

/** @param {boolean} wraps */
const keyWrap = (wraps) =>
  operation((/** @type {Given} */ { key }, /** @type {ArrayBufferView} */ data) =>
    ops.op_key_wrap(key.data, bytesOf(data), wraps),
  );

export const op_crypto_wrap_key = keyWrap(true);
export const op_crypto_unwrap_key = keyWrap(false);

/** The operations of a curve whose keys Deno holds as 32 bytes. @param {string} crv */
function rawCurve(crv) {
  /** @param {"d" | "x"} part @param {Uint8Array} bytes */
  const keyOf = (part, bytes) => ({ kty: "OKP", crv, [part]: toBase64Url(bytes) });
  /** @param {string} format @param {"d" | "x"} part */
  const importer = (format, part) =>
    failingAs("DataError", (/** @type {Uint8Array} */ der, /** @type {Uint8Array} */ output) => {
      const key = ops.op_key_decode(format, der);
      if (key.crv === crv) output.set(fromBase64Url(key[part] ?? ""));
      return key.crv === crv;
    });
  return {
    keyOf,
    /** @param {Uint8Array} secret @param {Uint8Array} shared */
    generate(secret, shared) {
      const { d = "", x = "" } = ops.op_key_generate({ okp: crv });
      secret.set(fromBase64Url(d));
      shared.set(fromBase64Url(x));
      return true;
    },
    importSpki: importer("spki", "x"),
    importPkcs8: importer("pkcs8", "d"),
    /** @param {Uint8Array} x */
    exportSpki: (x) => ops.op_key_encode("spki", keyOf("x", x)),
    /** @param {Uint8Array} tagged The secret, after two bytes of DER. */
    exportPkcs8: (tagged) => ops.op_key_encode("pkcs8", keyOf("d", tagged.subarray(2))),
    /** @param {Uint8Array} d */
    publicOf: (d) => ops.op_key_complete(keyOf("d", d)).x,
  };
}

const ed25519 = rawCurve("Ed25519");
const x25519 = rawCurve("X25519");

export const {
  generate: op_crypto_generate_ed25519_keypair,
  importSpki: op_crypto_import_spki_ed25519,
  importPkcs8: op_crypto_import_pkcs8_ed25519,
  exportSpki: op_crypto_export_spki_ed25519,
  exportPkcs8: op_crypto_export_pkcs8_ed25519,
  publicOf: op_crypto_jwk_x_ed25519,
} = ed25519;

export const {
  generate: op_crypto_generate_x25519_keypair,
  importSpki: op_crypto_import_spki_x25519,
  importPkcs8: op_crypto_import_pkcs8_x25519,
  exportSpki: op_crypto_export_spki_x25519,
  exportPkcs8: op_crypto_export_pkcs8_x25519,
  publicOf: op_crypto_x25519_public_key,
} = x25519;

/** @param {Uint8Array} secret @param {Uint8Array} data @param {Uint8Array} signature */
export function op_crypto_sign_ed25519(secret, data, signature) {
  signature.set(ops.op_sign(ed25519.keyOf("d", secret), {}, data));
  return true;
}

/** @param {Uint8Array} shared @param {Uint8Array} data @param {Uint8Array} signature */
export function op_crypto_verify_ed25519(shared, data, signature) {
  return ops.op_verify(ed25519.keyOf("x", shared), {}, data, signature);
}

export const op_crypto_derive_bits_x25519 = operation(
  (
    /** @type {Uint8Array} */ own,
    /** @type {Uint8Array} */ other,
    /** @type {Uint8Array} */ output,
  ) => output.set(ops.op_agree(x25519.keyOf("d", own), x25519.keyOf("x", other))),
);

// It is a proposal, and not yet part of WebCrypto.
const x448 = () => unsupported("X448");
export {
  x448 as op_crypto_derive_bits_x448,
  x448 as op_crypto_export_pkcs8_x448,
  x448 as op_crypto_export_spki_x448,
  x448 as op_crypto_generate_x448_keypair,
  x448 as op_crypto_import_pkcs8_x448,
  x448 as op_crypto_import_spki_x448,
};
