// Text to bytes and back: UTF-8 and base64.

import { bytesOf, ops } from "./native.js";

export class TextEncoder {
  get encoding() {
    return "utf-8";
  }

  encode(text = "") {
    return ops.op_utf8_encode(String(text));
  }

  /** @param {string} text @param {Uint8Array} destination */
  encodeInto(text, destination) {
    const fitting = this.encode(text).subarray(0, destination.length);
    const whole = fitting.subarray(0, completeLength(fitting));
    destination.set(whole);
    return { read: ops.op_utf8_decode(whole, false)?.length, written: whole.length };
  }
}

/** The length of `bytes` without a character that is cut off at the end. @param {Uint8Array} bytes */
function completeLength(bytes) {
  for (let back = 1; back <= Math.min(3, bytes.length); back++) {
    const byte = bytes[bytes.length - back];
    if (byte >> 6 !== 0b10)
      return Math.clz32(~(byte << 24)) > back ? bytes.length - back : bytes.length;
  }
  return bytes.length;
}

export class TextDecoder {
  /** @type {Uint8Array} */
  #held = new Uint8Array(0);
  #started = false;

  /** @param {string} label @param {{ fatal?: boolean, ignoreBOM?: boolean }} options */
  constructor(label = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
    if (!/^\s*(unicode-1-1-)?utf-?8\s*$/i.test(label))
      throw new RangeError(`TextDecoder reads UTF-8, not ${label}.`);
    this.encoding = "utf-8";
    this.fatal = Boolean(fatal);
    this.ignoreBOM = Boolean(ignoreBOM);
  }

  /** @param {ArrayBufferLike | ArrayBufferView} input */
  decode(input = new Uint8Array(0), { stream = false } = {}) {
    let bytes = bytesOf(input);
    if (this.#held.length > 0) bytes = Uint8Array.from([...this.#held, ...bytes]);
    const length = stream ? completeLength(bytes) : bytes.length;
    this.#held = bytes.slice(length);
    const text = ops.op_utf8_decode(bytes.subarray(0, length), this.fatal);
    if (text === null) throw new TypeError("The bytes are not valid UTF-8.");
    const keepsMark = this.ignoreBOM || this.#started;
    this.#started = stream && (this.#started || length > 0);
    return !keepsMark && text.startsWith("\ufeff") ? text.slice(1) : text;
  }
}

/** @param {string} message */
const invalidCharacter = (message) =>
  Object.assign(new Error(message), { name: "InvalidCharacterError" });

/** @param {string} text */
export function btoa(text) {
  const binary = String(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) {
    if (binary.charCodeAt(i) > 0xff)
      throw invalidCharacter("btoa takes Latin-1 text. Use TextEncoder first.");
    bytes[i] = binary.charCodeAt(i);
  }
  return ops.op_base64_encode(bytes);
}

/** @param {string} text */
export function atob(text) {
  const bytes = ops.op_base64_decode(String(text).replace(/[\t\n\f\r ]/g, ""));
  if (bytes === null) throw invalidCharacter("atob was given text that is not base64.");
  let binary = "";
  for (let at = 0; at < bytes.length; at += 8192) {
    binary += Reflect.apply(String.fromCharCode, null, bytes.subarray(at, at + 8192));
  }
  return binary;
}
