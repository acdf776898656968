// `node:string_decoder`.

import "./buffer.js";

export { default } from "string_decoder";
