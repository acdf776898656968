// The `Content-Disposition` of a part of a form.

const PARAMETER = /;\s*([\w*-]+)\s*=\s*(?:"((?:\\"(?!\s*(?:;|$))|[^"])*)"|([^;]*))/g;

/** Browsers write a quote or a line break with a percent sign, and some programs a quote with a backslash.
 * @param {string} text */
const unescaped = (text) =>
  text.replace(/%(22|0[AD])/gi, decodeURIComponent).replaceAll('\\"', '"');

/** @param {string} header */
export function parseContentDisposition(header) {
  const parameters = [...header.matchAll(PARAMETER)];
  return new Map(
    parameters.map(([, name, quoted, bare]) => [
      name.toLowerCase(),
      unescaped(quoted ?? bare.trim()),
    ]),
  );
}
