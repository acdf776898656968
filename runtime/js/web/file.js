// `Blob` and `File`, which `structuredClone` can copy.

import { Blob, File, getParts } from "ext:deno_web/09_file.js";
import { core } from "../native.js";

export { Blob, File };

/** @typedef {{ parts: { bytes: Uint8Array }[], name?: string, options: object }} Cloned */

Object.defineProperty(Blob.prototype, core.hostObjectBrand, {
  /** @this {any} */
  value() {
    const { name, type, lastModified } = this;
    return { type: "Blob", parts: getParts(this), name, options: { type, lastModified } };
  },
});

core.registerCloneableResource("Blob", (/** @type {Cloned} */ { parts, name, options }) => {
  const bytes = parts.map((part) => part.bytes);
  return name === undefined ? new Blob(bytes, options) : new File(bytes, name, options);
});
