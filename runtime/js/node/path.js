// `node:path`, with POSIX rules.

import "./process.js";
import path from "path-browserify";

const { format } = path;

export default Object.assign(path, {
  /** @param {{ ext?: string }} parts */
  format: (parts) => format({ ...parts, ext: parts.ext?.replace(/^[^.]/, ".$&") }),
  /** @param {string} same */
  toNamespacedPath: (same) => same,
});
