// Errors with a code of their own, and the report that an uncaught error becomes.

import { inspect } from "./inspect.js";
import { ops } from "./native.js";

/** @typedef {{ code: string, message: string, [detail: string]: unknown }} Failure */

const MESSAGE_LENGTH = 4000;
const FRAME = /^ {4}at (?:.* \()?(.+):(\d+):(\d+)\)?$/gm;
const HOST_GLOBAL =
  /^(?:\w+\.)?(fetch|process|module|exports|Deno|Bun|XMLHttpRequest|WebSocket|window|document) is not /;

/** Only these keep their code when uncaught. @type {WeakMap<object, Failure>} */
const failures = new WeakMap();

/**
 * Gives `error` the code, message and details of `failure`.
 * @param {Failure} failure
 */
export function coded(failure, Kind = Error) {
  const error = new Kind(failure.message);
  failures.set(error, failure);
  return Object.assign(error, failure);
}

/** @param {unknown} thrown @returns {Failure} */
export function report(thrown) {
  if (!(thrown instanceof Error)) {
    const text = typeof thrown === "string" ? thrown : inspect(thrown);
    return { code: "RUN_EXCEPTION", message: bounded(`Uncaught ${text}`) };
  }
  // V8 throws this one when the allocator has refused a buffer.
  if (
    thrown instanceof RangeError &&
    /^Array ?buffer allocation failed|: Out of memory$/i.test(thrown.message)
  ) {
    ops.op_out_of_memory();
  }
  const frames = [...String(thrown.stack).matchAll(FRAME)];
  // Where the author called a package says more than where that threw.
  const [, file, line, column] = frames.find(([, name]) => !name.includes("node_modules/")) ?? [];
  const position = file
    ? { line: Number(line), column: Number(column), ...(file !== "snippet" && { file }) }
    : {};
  const failure = failures.get(thrown);

  if (failure) return { ...failure, message: bounded(String(thrown.message)), ...position };

  let message = `${thrown.name}: ${thrown.message}`;
  if (HOST_GLOBAL.test(thrown.message)) {
    message += ". Everything outside the sandbox is reached through `r`; the `docs` tool lists it.";
  }
  if (frames[0]?.[1].includes("node_modules/"))
    message += ` (in ${frames[0].slice(1, 3).join(":")})`;
  if (thrown.cause instanceof Error) message += ` (cause: ${thrown.cause.message})`;
  return { code: "RUN_EXCEPTION", message: bounded(message), ...position };
}

/** @param {string} text */
function bounded(text) {
  return text.slice(0, MESSAGE_LENGTH).toWellFormed();
}
