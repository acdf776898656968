// Timers, in a binary heap ordered by when they are due.

import { core, ops } from "./native.js";

/** @typedef {{ id: number, due: number, order: number, every?: number, run: () => void }} Timer */

/** @type {Timer[]} */
const heap = [];
/** The ids that have been neither cleared nor run. @type {Set<number>} */
const active = new Set();
let serial = 0;
let origin = 0;
let areHeld = false;

/** Milliseconds into the run. What a function's modules have set goes on from here in each request. */
const now = () => ops.op_clock() - origin;

export const performance = { now, timeOrigin: 0 };

/** While they are held, none is due. @param {boolean} holds */
export function holdTimers(holds) {
  areHeld = holds;
}

export function resetClock() {
  origin = ops.op_clock();
  performance.timeOrigin = Date.now();
}

/** @param {Timer} a @param {Timer} b */
const before = (a, b) => a.due < b.due || (a.due === b.due && a.order < b.order);

/** @param {Timer} timer */
function push(timer) {
  let at = heap.length;
  for (; at > 0 && before(timer, heap[(at - 1) >> 1]); at = (at - 1) >> 1)
    heap[at] = heap[(at - 1) >> 1];
  heap[at] = timer;
}

function removeFirst() {
  const last = /** @type {Timer} */ (heap.pop());
  if (heap.length === 0) return;
  let at = 0;
  for (let child = 1; child < heap.length; at = child, child = 2 * at + 1) {
    if (child + 1 < heap.length && before(heap[child + 1], heap[child])) child++;
    if (!before(heap[child], last)) break;
    heap[at] = heap[child];
  }
  heap[at] = last;
}

/** @param {boolean} repeats */
const scheduler =
  (repeats) =>
  /** @param {Function} callback @param {unknown} [delay] @param {unknown[]} args */
  (callback, delay, ...args) => {
    if (typeof callback !== "function") throw new TypeError("A timer takes a function.");
    const wait = Math.min(Math.max(Number(delay) || 0, 0), 2 ** 31);
    const id = ++serial;
    active.add(id);
    const every = repeats ? Math.max(wait, 1) : undefined;
    const context = core.getAsyncContext();
    function run() {
      core.setAsyncContext(context);
      callback(...args);
      core.setAsyncContext(undefined);
    }
    push({ id, due: now() + wait, order: id, every, run });
    return id;
  };

export const setTimeout = scheduler(false);
export const setInterval = scheduler(true);
/** @param {Function} callback @param {unknown[]} args */
export const setImmediate = (callback, ...args) => setTimeout(callback, 0, ...args);

/** Whether something is still to happen once, such as the end of a sleep. */
export const hasTimeout = () => heap.some(({ id, every }) => every === undefined && active.has(id));

/** @param {unknown} id */
export function clearTimer(id) {
  active.delete(Number(id));
}

/** Runs the first timer if it is due and returns 0, or else returns the milliseconds until it is. */
export function runDueTimer() {
  while (heap.length > 0 && !active.has(heap[0].id)) removeFirst();
  if (heap.length === 0 || areHeld) return Infinity;
  const timer = heap[0];
  const wait = timer.due - now();
  if (wait > 0) return wait;
  removeFirst();
  if (timer.every === undefined) active.delete(timer.id);
  else push({ ...timer, due: now() + timer.every, order: ++serial });
  timer.run();
  return 0;
}

/** These are globals, and also what `node:timers` exports. */
export const timers = {
  setTimeout,
  setInterval,
  setImmediate,
  clearTimeout: clearTimer,
  clearInterval: clearTimer,
  clearImmediate: clearTimer,
};
