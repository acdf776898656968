// Events. The global object is no target, so an error in a listener fails the run.

import { saveGlobalThisReference } from "ext:deno_web/02_event.js";

export {
  CustomEvent,
  ErrorEvent,
  Event,
  EventTarget,
  MessageEvent,
} from "ext:deno_web/02_event.js";

saveGlobalThisReference({ dispatchEvent: () => true });
