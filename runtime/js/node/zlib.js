// `node:zlib`: deflate, gzip and Brotli, each at once, with a callback or as a stream.

import { Codec, Flush } from "../codec.js";
import { concatenated, library, ops } from "../native.js";
import { toBuffer, toBytes } from "./shared/bytes.js";
import { nodeError, withCallback } from "./shared/errors.js";
import { step } from "./shared/transform.js";

const constants = {
  Z_NO_FLUSH: 0,
  Z_PARTIAL_FLUSH: 1,
  Z_SYNC_FLUSH: 2,
  Z_FULL_FLUSH: 3,
  Z_FINISH: 4,
  Z_NO_COMPRESSION: 0,
  Z_BEST_SPEED: 1,
  Z_BEST_COMPRESSION: 9,
  Z_DEFAULT_COMPRESSION: -1,
  Z_DEFAULT_STRATEGY: 0,
  BROTLI_OPERATION_FLUSH: 1,
  BROTLI_PARAM_MODE: 0,
  BROTLI_PARAM_QUALITY: 1,
  BROTLI_MODE_TEXT: 1,
  BROTLI_MIN_QUALITY: 0,
  BROTLI_MAX_QUALITY: 11,
};

/** Each method's format, and whether it decodes. `unzip` tells the format by the first byte.
 * @type {Record<string, [string | undefined, boolean]>} */
const METHODS = {
  deflate: ["deflate", false],
  inflate: ["deflate", true],
  deflateRaw: ["deflate-raw", false],
  inflateRaw: ["deflate-raw", true],
  gzip: ["gzip", false],
  gunzip: ["gzip", true],
  unzip: [undefined, true],
  brotliCompress: ["brotli", false],
  brotliDecompress: ["brotli", true],
};

const NOTHING = new Uint8Array(0);

/** @typedef {{ level?: number, params?: number[], dictionary?: unknown, finishFlush?: number, maxOutputLength?: number, info?: boolean }} Options */

/** @param {string} method @param {Options} options @param {Uint8Array} first */
function codecFor(method, options, first) {
  const [format = first[0] === 0x1f ? "gzip" : "deflate", decodes] = METHODS[method];
  const level = options.params?.[constants.BROTLI_PARAM_QUALITY] ?? options.level ?? -1;
  const dictionary = options.dictionary === undefined ? undefined : toBytes(options.dictionary);
  const settings = { format, decodes, dictionary, level: level < 0 ? undefined : level };
  return new Codec(settings, format === "gzip");
}

/** @param {Options} options */
const lastFlush = ({ finishFlush = constants.Z_FINISH }) =>
  finishFlush === constants.Z_FINISH ? Flush.FINISH : Flush.SYNC;

/** @param {string} method @param {unknown} data @param {Options} options */
function atOnce(method, data, options = {}) {
  if (options.info)
    throw nodeError("ERR_INVALID_ARG_VALUE", "There is no `info` option.", TypeError);
  const input = toBytes(data);
  const pieces = [];
  let room = options.maxOutputLength ?? Infinity;
  for (const piece of codecFor(method, options, input).pieces(input, lastFlush(options))) {
    room -= piece.length;
    if (room < 0) {
      throw nodeError("ERR_BUFFER_TOO_LARGE", "The output is over maxOutputLength.", RangeError);
    }
    pieces.push(piece);
  }
  return toBuffer(concatenated(pieces));
}

/** @param {string} method @param {Options} options */
function asStream(method, options = {}) {
  /** @type {Codec | undefined} */
  let codec;
  /** @param {Uint8Array} input @param {number} flush @param {() => void} done */
  function feed(input, flush, done) {
    codec ??= codecFor(method, options, input);
    const pieces = codec.pieces(input, flush);
    step((push) => pieces.forEach(push), stream, done);
  }
  const flushMark = toBuffer(NOTHING);
  const stream = new (library("node/stream").default.Transform)({
    /** @param {Uint8Array} chunk @param {string} _ @param {() => void} done */
    transform: (chunk, _, done) => feed(chunk, chunk === flushMark ? Flush.SYNC : Flush.NONE, done),
    /** @param {() => void} done */
    flush: (done) => feed(NOTHING, lastFlush(options), done),
  });
  /** @param {unknown[]} args */
  stream.flush = (...args) =>
    stream.write(
      flushMark,
      args.find((arg) => typeof arg === "function"),
    );
  /** @param {() => void} [done] */
  stream.close = (done) => stream.destroy(undefined, done);
  return stream;
}

/** @type {Record<string, unknown>} */
const zlib = {
  ...constants,
  constants,
  /** @param {unknown} data */
  crc32: (data, start = 0) => ops.op_crc32(toBytes(data), start),
};
for (const method of Object.keys(METHODS)) {
  const name = method[0].toUpperCase() + method.slice(1);
  zlib[`${method}Sync`] = atOnce.bind(null, method);
  zlib[method] = withCallback(atOnce.bind(null, method));
  // Packages call these with `new`, and inherit from them.
  /** @param {Options} [options] */
  zlib[name] = zlib[`create${name}`] = function (options) {
    return asStream(method, options);
  };
}

export default zlib;
