// Timers, in a binary heap ordered by when they are due.

import { ops } from "./native.js";

/** @typedef {{ id: number, due: number, order: number, every?: number, run: () => void }} Timer */

/** @type {Timer[]} */
const heap = [];
/** The ids that have been neither cleared nor run. @type {Set<number>} */
const active = new Set();
let serial = 0;
let origin = 0;

export const performance = { now: () => ops.op_clock() - origin };

export function resetClock() {
  origin = ops.op_clock();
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
    push({ id, due: ops.op_clock() + wait, order: id, every, run: () => callback(...args) });
    return id;
  };

export const setTimeout = scheduler(false);
export const setInterval = scheduler(true);

/** @param {unknown} id */
export function clearTimer(id) {
  active.delete(Number(id));
}

/** Runs the first timer if it is due and returns 0, or else returns the milliseconds until it is. */
export function runDueTimer() {
  while (heap.length > 0 && !active.has(heap[0].id)) removeFirst();
  if (heap.length === 0) return Infinity;
  const timer = heap[0];
  const now = ops.op_clock();
  if (timer.due > now) return timer.due - now;
  removeFirst();
  if (timer.every === undefined) active.delete(timer.id);
  else push({ ...timer, due: now + timer.every, order: ++serial });
  timer.run();
  return 0;
}
