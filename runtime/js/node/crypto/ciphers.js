// AES in ECB, CBC, CTR and GCM modes.

import { ops } from "../../native.js";
import { toBuffer, toBytes } from "../shared/bytes.js";
import { nodeError } from "../shared/errors.js";
import { LazyTransform } from "../shared/transform.js";
import { StringDecoder } from "string_decoder";
import { secretOf } from "./keys.js";

export const getCiphers = () =>
  [128, 192, 256].flatMap((bits) =>
    ["cbc", "ctr", "ecb", "gcm"].map((mode) => `aes-${bits}-${mode}`),
  );

class Cipher extends LazyTransform {
  #cipher;
  #tagBytes;
  /** @type {CipherEnd} */
  #end = { pads: true };
  /** @type {Uint8Array | undefined} */
  #madeTag;
  /** Holds back what would split a character, or a group of base64 digits. @type {any} */
  #decoder;

  /** @param {boolean} encrypts @param {string} name @param {unknown} secret @param {unknown} iv @param {{ authTagLength?: number, encoding?: string }} [options] */
  constructor(encrypts, name, secret, iv, options) {
    super();
    const [, bits, mode = "cbc"] =
      /^aes-?(128|192|256)(?:-(cbc|ctr|ecb|gcm))?$/.exec(name.toLowerCase()) ?? [];
    if (!bits) {
      const message = `There is no cipher ${name}. Use AES in ECB, CBC, CTR or GCM mode.`;
      throw nodeError("ERR_CRYPTO_UNKNOWN_CIPHER", message);
    }
    const key = secretOf(secret, options?.encoding);
    if (key.length * 8 !== Number(bits)) {
      throw nodeError("ERR_CRYPTO_INVALID_KEYLEN", "Invalid key length", RangeError);
    }
    this.#cipher = ops.op_cipher_new({
      mode,
      key,
      iv: toBytes(iv ?? "", options?.encoding),
      encrypts,
    });
    this.#tagBytes = options?.authTagLength;
  }

  /** @param {Uint8Array} bytes @param {string | undefined} encoding @param {"write" | "end"} step */
  #shown(bytes, encoding, step) {
    if (!encoding || encoding === "buffer") return toBuffer(bytes);
    const isUrlSafe = encoding === "base64url";
    this.#decoder ??= new StringDecoder(isUrlSafe ? "base64" : encoding);
    const text = this.#decoder[step](toBuffer(bytes));
    return isUrlSafe ? toBuffer(toBytes(text, "base64"), encoding) : text;
  }

  /** @param {unknown} data @param {string} [from] @param {string} [to] */
  update(data, from, to) {
    return this.#shown(ops.op_cipher_update(this.#cipher, toBytes(data, from)), to, "write");
  }

  /** @param {string} [encoding] */
  final(encoding) {
    const { output, tag } = ops.op_cipher_finish(this.#cipher, this.#end);
    this.#madeTag = tag.subarray(0, this.#tagBytes);
    return this.#shown(output, encoding, "end");
  }

  finish() {
    return this.final();
  }

  setAutoPadding(pads = true) {
    this.#end.pads = Boolean(pads);
    return this;
  }

  /** @param {unknown} data @param {{ encoding?: string }} [options] */
  setAAD(data, options) {
    this.#end.aad = Uint8Array.from(toBytes(data, options?.encoding));
    return this;
  }

  /** @param {unknown} data @param {string} [encoding] */
  setAuthTag(data, encoding) {
    const tag = Uint8Array.from(toBytes(data, encoding));
    // A short tag is easy to forge, so it must have been asked for.
    if (this.#tagBytes ? tag.length !== this.#tagBytes : tag.length < 12) {
      const message = `Invalid authentication tag length: ${tag.length}`;
      throw nodeError("ERR_CRYPTO_INVALID_AUTH_TAG", message, TypeError);
    }
    this.#end.tag = tag;
    return this;
  }

  getAuthTag() {
    if (this.#madeTag?.length) return toBuffer(this.#madeTag);
    throw nodeError("ERR_CRYPTO_INVALID_STATE", "A tag exists only in GCM mode, after final().");
  }
}

/** @param {string} name @param {unknown} key @param {unknown} iv @param {object} [options] */
export const createCipheriv = (name, key, iv, options) => new Cipher(true, name, key, iv, options);

/** @param {string} name @param {unknown} key @param {unknown} iv @param {object} [options] */
export const createDecipheriv = (name, key, iv, options) =>
  new Cipher(false, name, key, iv, options);
