// What Deno's web APIs import from the rest of Deno.

export { clearTimer as clearTimeout } from "../timers.js";

export function refTimer() {}
export function unrefTimer() {}

export const HttpClientPrototype = {};
export const kKeyObject = Symbol("key");

/** What a relative URL in a `Request` or a redirect starts from. @type {{ href?: string }} */
export const location = {};
export const getLocationHref = () =>
  location.href ?? /** @type {any} */ (globalThis).location?.href;

/** The fields of a web object that `console.log` shows.
 * @param {{ object: any, keys: string[], evaluate: boolean }} shown */
export function createFilteredInspectProxy({ object, keys, evaluate }) {
  const Named = Object.defineProperty(class {}, "name", { value: object[Symbol.toStringTag] });
  const fields = evaluate ? keys.map((key) => [key, object[key]]) : [];
  return Object.assign(new Named(), Object.fromEntries(fields));
}
