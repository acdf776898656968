// Changes that build.mjs makes to the text of the libraries. A patch that no longer fits fails the build.

/** Each has the end of a file's path, the text to find, and what to put there. */
const PATCHES = [
  // Our AES-GCM takes an IV of any length, as the standard does.
  ["/00_crypto.js", "!ArrayPrototypeIncludes([12, 16], ivLen)", "false"],
  // It would cut an upload's name at `;` or `=`, and leave a browser's escapes in it.
  [
    "/21_formdata.js",
    "function parseContentDisposition(value) {",
    'import { parseContentDisposition } from "runcell:deno/disposition.js"; function unused(value) {',
  ],
  // A cell has no `Atomics`.
  ["/node-inspect-extracted/dist/inspect.js", '"Atomics",', ""],
  // It would find any two objects equal whose state is private.
  [
    "/assert/build/internal/util/comparisons.js",
    "function innerDeepEqual(val1, val2, strict, memos) {",
    `$& if (val1 !== val2 && require("runcell:node/shared/differs.cjs")(val1, val2,
      (a, b) => innerDeepEqual(a, b, strict))) return false;`,
  ],
  ["/unenv/dist/runtime/node/url.mjs", "if (!urlParseWarned) {", "if (false) {"],
];

/** The bundler renames some classes, and the web's take their `Symbol.toStringTag` from that name. */
function withClassNames(text) {
  const naming = '$& static { Object.defineProperty(this, "name", { value: "$1" }); }';
  return text.replace(/^class (\w+)[^{]*\{/gm, naming);
}

export function patched(path, original) {
  let text = /deno_\w+-[\d.]+\/\w+\.js$/.test(path) ? withClassNames(original) : original;
  for (const [, from, to] of PATCHES.filter(([ending]) => path.endsWith(ending))) {
    if (!text.includes(from)) throw new Error(`${path} no longer has: ${from}`);
    text = text.replace(from, to);
  }
  return text;
}
