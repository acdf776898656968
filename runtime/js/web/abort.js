// `AbortController` and `AbortSignal`.

import "./events.js";

export { AbortController, AbortSignal } from "ext:deno_web/03_abort_signal.js";
