// Keeps hold of the native functions, since main.js removes `Deno` before any snippet runs.

export const { core } = Deno;
export const { primordials } = __bootstrap;
export const { ops } = core;
export const limits = ops.op_limits();

/** The exports of one of the modules that build.mjs makes, which runs now if it has not yet.
 * @param {string} name */
export const library = (name) => ops.op_library(`${name}.js`);

/** @param {ArrayBufferLike | ArrayBufferView} data */
export function bytesOf(data) {
  if (ArrayBuffer.isView(data))
    return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  if (data instanceof ArrayBuffer) return new Uint8Array(data);
  throw new TypeError("Expected an ArrayBuffer or a typed array.");
}

/** @param {Uint8Array[]} parts */
export function concatenated(parts) {
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}
