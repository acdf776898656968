// The life of a run: start the body, take turns until it and its calls have settled, and send the result.

import { encodeValue, valueTooLarge } from "./encode.js";
import { coded, report } from "./errors.js";
import { probes, reportMisreads, startWatching } from "./misreads.js";
import { library, ops } from "./native.js";
import { awaitsReply, hasPendingCalls, r } from "./sdk.js";
import { resetClock, runDueTimer } from "./timers.js";

const FINISHED = -1;
const { stringify } = JSON;

/** @type {{ value: unknown } | undefined} */
let returned;
/** @type {{ error: unknown } | undefined} */
let thrown;

/** @param {unknown} value */
const enter = (value) => (typeof value === "function" ? value(r) : value);
/** @param {string} specifier @param {string[]} names */
enter.import = (specifier, ...names) => library("modules").importNames(specifier, names);
Object.assign(enter, probes);

function warn() {
  try {
    reportMisreads();
  } catch {
    // The snippet has changed a built-in, or put a getter on a reply. Its result still stands.
  }
}

/** @param {unknown} value */
function sendValue(value) {
  const { json, allowance } = encodeValue(value);
  warn();
  if (!ops.op_finish(json, allowance)) throw valueTooLarge();
}

let send = sendValue;

/** @param {(entry: typeof enter) => Promise<unknown>} body @param {typeof send} [sender] */
export async function start(body, sender = sendValue) {
  send = sender;
  returned = thrown = undefined;
  resetClock();
  // The compiler gives the body a parameter for each probe.
  startWatching(body.length > 1);
  try {
    returned = { value: await body(enter) };
  } catch (error) {
    reportError(error);
  }
}

/** Fails the run, as an error that nothing caught. @param {unknown} error */
export function reportError(error) {
  thrown ??= { error };
}

/** @param {() => void} callback */
export function queueMicrotask(callback) {
  if (typeof callback !== "function") throw new TypeError("queueMicrotask takes a function.");
  (async () => {
    await undefined;
    try {
      callback();
    } catch (error) {
      reportError(error);
    }
  })();
}

/** Takes one step, and returns how many milliseconds to wait for a reply before the next. */
export function turn() {
  try {
    if (thrown) throw thrown.error;
    const calling = hasPendingCalls();
    if (calling || !returned) {
      const wait = runDueTimer();
      if (awaitsReply() || wait < Infinity) return wait;
    }
    const unhandled = ops.op_unhandled_rejection();
    if (unhandled.length > 0) throw unhandled[0];
    if (!returned) {
      throw coded({
        code: "RUN_EXCEPTION",
        message: "The code awaits a promise that nothing can settle.",
      });
    }
    send(returned.value);
  } catch (error) {
    fail(error);
  }
  return FINISHED;
}

/** @param {unknown} error */
function fail(error) {
  warn();
  try {
    ops.op_fail(stringify(report(error)));
  } catch {
    ops.op_fail(
      '{"code":"RUN_EXCEPTION","message":"The snippet threw a value that cannot be shown."}',
    );
  }
}
