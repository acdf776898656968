// `node:path`, with POSIX rules.

import "./process.js";
import path from "path-browserify";

export default Object.assign(path, { toNamespacedPath: (/** @type {string} */ same) => same });
