// Defines globals. Most stand for a module of the library until they are first read.

import { library } from "./native.js";

/** The names that each module gives. */
const LIBRARY = {
  "node/buffer": "Buffer",
  "web/abort": "AbortController AbortSignal",
  "web/base64": "atob btoa",
  "web/channel": "MessageChannel MessagePort",
  "web/compression": "CompressionStream DecompressionStream",
  "web/crypto": "crypto Crypto CryptoKey SubtleCrypto",
  "web/encoding": "TextDecoder TextDecoderStream TextEncoder TextEncoderStream",
  "web/events": "CustomEvent ErrorEvent Event EventTarget MessageEvent",
  "web/exception": "DOMException",
  "web/file": "Blob File",
  "web/formats": "CSV XML YAML",
  "web/http": "FormData Headers Request Response",
  "web/streams": `ByteLengthQueuingStrategy CountQueuingStrategy ReadableByteStreamController
    ReadableStream ReadableStreamBYOBReader ReadableStreamBYOBRequest ReadableStreamDefaultController
    ReadableStreamDefaultReader TransformStream TransformStreamDefaultController WritableStream
    WritableStreamDefaultController WritableStreamDefaultWriter`,
  "web/temporal": "Temporal",
  "web/url": "URL URLSearchParams",
  "web/url-pattern": "URLPattern",
};

/** The globals that nothing has read yet. @type {Set<string>} */
export const unloaded = new Set();

/** @param {object} owner @param {string} name @param {unknown} value */
function define(owner, name, value) {
  const attributes = { writable: true, configurable: true, enumerable: false };
  Object.defineProperty(owner, name, { value, ...attributes });
}

/** @param {object} globals */
export function defineGlobals(globals) {
  for (const [name, value] of Object.entries(globals)) define(globalThis, name, value);
}

/** @param {object} owner @param {string} name @param {string} module */
function defineLazily(owner, name, module) {
  /** @param {unknown} value */
  function set(value) {
    unloaded.delete(name);
    define(owner, name, value);
  }
  function get() {
    const value = library(module)[name];
    set(value);
    return value;
  }
  Object.defineProperty(owner, name, { get, set, configurable: true, enumerable: false });
}

export function defineLibrary() {
  for (const [module, names] of Object.entries(LIBRARY)) {
    for (const name of names.split(/\s+/)) {
      unloaded.add(name);
      defineLazily(globalThis, name, module);
    }
  }
  defineLazily(Date.prototype, "toTemporalInstant", "web/temporal");
}
