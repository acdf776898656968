// Bytes as Node's functions take and give them.

import { bytesOf } from "../../native.js";
import { Buffer } from "../buffer.js";
import { nodeError } from "./errors.js";

/** @param {any} data @param {string} [encoding] @returns {Uint8Array} */
export function toBytes(data, encoding) {
  if (typeof data === "string") return Buffer.from(data, encoding);
  if (ArrayBuffer.isView(data) || data instanceof ArrayBuffer) return bytesOf(data);
  const message = `Expected a string, a Buffer or a typed array, not ${data === null ? null : typeof data}.`;
  throw nodeError("ERR_INVALID_ARG_TYPE", message, TypeError);
}

/** A `Buffer` on the same memory, or its text. @param {Uint8Array} bytes @param {string} [encoding] */
export function toBuffer(bytes, encoding) {
  const buffer = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  return encoding && encoding !== "buffer" ? buffer.toString(encoding) : buffer;
}
