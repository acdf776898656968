// Keeps hold of the native functions, since main.js removes `Deno` before any snippet runs.

export const { ops, getPromiseDetails, structuredClone } = Deno.core;
export const limits = ops.op_limits();

/** @param {ArrayBufferLike | ArrayBufferView} data */
export function bytesOf(data) {
  if (ArrayBuffer.isView(data))
    return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  if (data instanceof ArrayBuffer) return new Uint8Array(data);
  throw new TypeError("Expected an ArrayBuffer or a typed array.");
}
