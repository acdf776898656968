// `structuredClone`.

import { core, library } from "./native.js";

/** @param {unknown} value @param {{ transfer?: ArrayBuffer[] }} [options] */
export function structuredClone(value, options) {
  try {
    const deserializers = core.getCloneableDeserializers();
    const clone = core.deserialize(core.serialize(value), { deserializers });
    for (const buffer of options?.transfer ?? []) buffer.transfer(0);
    return clone;
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
    throw new (library("web/exception").DOMException)(error.message, "DataCloneError");
  }
}
