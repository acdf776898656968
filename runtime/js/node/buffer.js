// `node:buffer`: the package of that name, with base64url and with native UTF-8, base64 and hex.

import "./process.js";
import exports from "buffer";
import { library, ops } from "../native.js";

export const { Buffer } = exports;

const original = { ...Buffer };
const { toString, write } = Buffer.prototype;

/** @param {unknown} encoding */
const nameOf = (encoding) => (typeof encoding === "string" && encoding.toLowerCase()) || "utf8";

/** As Node.js does, it takes either alphabet and skips what is in neither. @param {string} text */
function fromBase64(text) {
  const digits = text.split("=", 1)[0].replace(/[^\w+/-]/g, "");
  const whole = digits.length % 4 === 1 ? digits.slice(0, -1) : digits;
  return Uint8Array.fromBase64(whole.replaceAll("-", "+").replaceAll("_", "/"));
}

/** @typedef {{ encode?: (text: string) => Uint8Array, decode: (bytes: Uint8Array) => string }} Native */
/** @type {Native} */
const UTF8 = {
  encode: (text) => ops.op_encode(text),
  decode: (bytes) => ops.op_encoding_decode_utf8(bytes, true),
};
/** @type {Record<string, Native | undefined>} */
const NATIVE = {
  utf8: UTF8,
  "utf-8": UTF8,
  hex: { decode: (bytes) => bytes.toHex() },
  base64: { encode: fromBase64, decode: (bytes) => bytes.toBase64() },
  base64url: {
    encode: fromBase64,
    decode: (bytes) => bytes.toBase64({ alphabet: "base64url", omitPadding: true }),
  },
};

/** The package reads both alphabets under one name. @param {unknown} argument */
const known = (argument) => (nameOf(argument) === "base64url" ? "base64" : argument);

/** @param {unknown} value @param {unknown} [encoding] @param {number} [length] */
Buffer.from = function from(value, encoding, length) {
  const bytes = typeof value === "string" && NATIVE[nameOf(encoding)]?.encode?.(value);
  return bytes
    ? Object.setPrototypeOf(bytes, Buffer.prototype)
    : original.from(value, encoding, length);
};

/** @param {unknown} value @param {unknown} [encoding] */
Buffer.byteLength = (value, encoding) =>
  typeof value === "string" ? Buffer.from(value, encoding).length : original.byteLength(value);

/** @param {unknown} encoding */
Buffer.isEncoding = (encoding) => original.isEncoding(known(encoding));

/** @param {unknown} [encoding] @param {number} [end] */
Buffer.prototype.toString = function (encoding, start = 0, end) {
  const decode = NATIVE[nameOf(encoding)]?.decode;
  if (!decode) return toString.call(this, encoding, start, end);
  return decode(this.subarray(Math.max(start, 0), Math.max(end ?? this.length, 0)));
};

/** @param {string} text @param {unknown[]} rest */
Buffer.prototype.write = function (text, ...rest) {
  return write.call(this, text, ...rest.map(known));
};

for (const name of Object.keys(Buffer.prototype).filter((name) => name.includes("BigUInt"))) {
  Buffer.prototype[name.replace("UInt", "Uint")] = Buffer.prototype[name];
}

export default {
  ...exports,
  constants: { MAX_LENGTH: exports.kMaxLength, MAX_STRING_LENGTH: 2 ** 29 - 24 },
  /** @param {Uint8Array} bytes */
  isUtf8: (bytes) => Buffer.from(UTF8.decode(bytes)).equals(Buffer.from(bytes)),
  /** @param {Uint8Array} bytes */
  isAscii: (bytes) => bytes.every((byte) => byte < 0x80),
  /** @param {string} text */
  atob: (text) => library("web/base64").atob(text),
  /** @param {string} text */
  btoa: (text) => library("web/base64").btoa(text),
  get Blob() {
    return library("web/file").Blob;
  },
  get File() {
    return library("web/file").File;
  },
};
