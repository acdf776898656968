// The classes of the Fetch standard.

import "./events.js";
import "./file.js";
import { Response } from "ext:deno_fetch/23_response.js";

export { Headers } from "ext:deno_fetch/20_headers.js";
export { FormData } from "ext:deno_fetch/21_formdata.js";
export { Request } from "ext:deno_fetch/23_request.js";
export { Response };

const { json: standardJson } = Response;

/** Large integers come out of SQL as BigInts, which the standard refuses.
 * @param {unknown} value @param {object} [init] */
Response.json = function json(value, init) {
  try {
    return standardJson(value, init);
  } catch (error) {
    if (!(error instanceof TypeError && error.message.includes("BigInt"))) throw error;
    const text = JSON.stringify(value, (_, part) => (typeof part === "bigint" ? `${part}` : part));
    return standardJson(JSON.parse(text), init);
  }
};
