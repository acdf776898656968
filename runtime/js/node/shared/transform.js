// A `Transform` that loads `node:stream` only if it is used as a stream, which most hashes never are.

import { library } from "../../native.js";

const METHODS = `addListener destroy emit end off on once pause pipe prependListener read
  removeAllListeners removeListener resume setEncoding unpipe write`.split(/\s+/);

/** @param {(push: (output: Uint8Array | void) => void) => void} work @param {any} stream @param {(error?: unknown) => void} done */
export function step(work, stream, done) {
  try {
    work((output) => output?.length && stream.push(output));
  } catch (error) {
    return done(error);
  }
  done();
}

/** A subclass has `update(chunk)`, and `finish()` for what comes last. */
export class LazyTransform {
  static {
    for (const name of [...METHODS, Symbol.asyncIterator]) {
      /** @this {any} @param {unknown[]} args */
      const value = function (...args) {
        return becomeStream(this)[name](...args);
      };
      Object.defineProperty(this.prototype, name, { value, writable: true, configurable: true });
    }
  }
}

/** @param {any} object */
function becomeStream(object) {
  const { Transform } = library("node/stream").default;
  const methods = Object.getOwnPropertyDescriptors(Object.getPrototypeOf(object));
  Object.setPrototypeOf(object, Object.create(Transform.prototype, methods));
  Transform.call(object, {
    /** @param {Uint8Array} chunk @param {string} _ @param {() => void} done */
    transform: (chunk, _, done) => step((push) => push(object.update(chunk)), object, done),
    /** @param {() => void} done */
    flush: (done) => step((push) => push(object.finish()), object, done),
  });
  return object;
}
