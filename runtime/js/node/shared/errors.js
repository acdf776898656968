// Errors as Node.js makes them, and its way to report one to a callback.

import { queueMicrotask } from "../../run.js";

/** @param {string} code @param {string} message @param {ErrorConstructor} [Kind] */
export const nodeError = (code, message, Kind = Error) =>
  Object.assign(new Kind(message), { code });

/** The form of `run` that takes a callback last.
 * @param {(...args: any[]) => unknown} run @param {(value: any) => unknown[]} [spread] */
export const withCallback =
  (run, spread = (value) => [value]) =>
  (/** @type {any[]} */ ...args) => {
    const callback = args.pop();
    if (typeof callback !== "function") {
      throw nodeError("ERR_INVALID_ARG_TYPE", "The last argument must be a callback.", TypeError);
    }
    queueMicrotask(() => {
      let value;
      try {
        value = run(...args);
      } catch (error) {
        return callback(error);
      }
      callback(null, ...spread(value));
    });
  };
