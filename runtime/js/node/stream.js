// `node:stream`: the package `readable-stream`, and the ways to and from web streams that it lacks.

import { Stream } from "readable-stream";
import { library } from "../native.js";
import { Buffer } from "./buffer.js";

const { Duplex, Readable, Writable, promises } = Stream;

/** @param {any} stream @param {object} [options] */
Readable.fromWeb = (stream, options) => Readable.from(stream, { objectMode: false, ...options });

/** @param {any} stream */
Readable.toWeb = (stream) => library("web/streams").ReadableStream.from(stream);

/** @param {any} stream @param {object} [options] */
Writable.fromWeb = (stream, options) => {
  const writer = stream.getWriter();
  /** @param {Promise<void>} step @param {(error?: unknown) => void} done */
  const report = (step, done) => step.then(() => done(), done);
  return new Writable({
    ...options,
    /** @param {unknown} chunk @param {string} _ @param {() => void} done */
    write: (chunk, _, done) => report(writer.write(chunk), done),
    /** @param {() => void} done */
    final: (done) => report(writer.close(), done),
    /** @param {unknown} error @param {(error: unknown) => void} done */
    destroy: (error, done) => (error ? report(writer.abort(error), () => done(error)) : done(null)),
  });
};

/** @param {any} stream */
Writable.toWeb = (stream) =>
  new (library("web/streams").WritableStream)({
    /** @param {any} controller */
    start: (controller) => stream.on("error", (/** @type {unknown} */ e) => controller.error(e)),
    /** @param {unknown} chunk */
    write: (chunk) =>
      new Promise((resolve, reject) => {
        stream.write(chunk, (/** @type {unknown} */ error) =>
          error ? reject(error) : resolve(null),
        );
      }),
    close: () => promises.finished(stream.end(), { readable: false }),
    /** @param {unknown} reason */
    abort: (reason) => void stream.destroy(reason),
  });

/** @param {{ readable: unknown, writable: unknown }} pair @param {object} [options] */
Duplex.fromWeb = ({ readable, writable }, options) =>
  Duplex.from({
    readable: Readable.fromWeb(readable, options),
    writable: Writable.fromWeb(writable, options),
  });

/** @param {unknown} stream */
Duplex.toWeb = (stream) => ({ readable: Readable.toWeb(stream), writable: Writable.toWeb(stream) });

/** @param {AsyncIterable<unknown>} stream */
const buffer = async (stream) =>
  Buffer.concat(await Array.fromAsync(stream, (chunk) => Buffer.from(chunk)));

/** @param {AsyncIterable<unknown>} stream */
const text = async (stream) => String(await buffer(stream));

/** `node:stream/consumers`. @type {Record<string, (stream: AsyncIterable<unknown>) => unknown>} */
export const consumers = {
  buffer,
  text,
  json: async (stream) => JSON.parse(await text(stream)),
  arrayBuffer: async (stream) => Uint8Array.from(await buffer(stream)).buffer,
  blob: async (stream) => new (library("web/file").Blob)([await buffer(stream)]),
};

export default Stream;
