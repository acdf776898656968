// `node:assert`.

import "./buffer.js";

export { default } from "assert";
