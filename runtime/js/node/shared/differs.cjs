// Compares what `node:assert` cannot see in an object's fields.

/** @param {any} value */
function hiddenState(value) {
  const tag = value?.[Symbol.toStringTag];
  if (value instanceof Error) return [value.cause, /** @type {any} */ (value).errors];
  if (tag === "KeyObject") return value.export({ format: "jwk" });
  if (tag === "Headers" || tag === "FormData") return [...value];
  const showsAll = typeof tag === "string" && /^(URL|URLSearchParams|Temporal\.\w+)$/.test(tag);
  return showsAll ? String(value) : undefined;
}

/** @param {unknown} a @param {unknown} b @param {(a: unknown, b: unknown) => boolean} areEqual */
module.exports = function differs(a, b, areEqual) {
  const [first, second] = [a, b].map(hiddenState);
  return first !== second && !areEqual(first, second);
};
