// `console`, with Node's format strings. Each line goes to the server at once, so that it survives a kill.

import { inspect } from "./inspect.js";
import { ops } from "./native.js";

/** As `Level::ALL` in src/job.rs. */
const LEVELS = { log: 0, info: 1, warn: 2, error: 3, debug: 4 };
/** The server keeps less than this of a line. */
const LINE_LENGTH = 4096;
// oxlint-disable-next-line no-control-regex -- Loggers colour their lines, and no terminal reads these.
const COLOUR = /\u001b\[[\d;]*m/g;

/** @param {unknown} value @param {(value: any) => number} convert */
function numeric(value, convert) {
  if (typeof value === "bigint" && convert !== Number.parseFloat) return `${value}n`;
  return inspect(typeof value === "symbol" ? NaN : convert(value));
}

/** @type {Record<string, (value: any) => string>} */
const DIRECTIVES = {
  s(value) {
    if (typeof value === "number" || typeof value === "bigint") return inspect(value);
    if (typeof value !== "object" || value === null) return String(value);
    const hasOwnText =
      typeof value.toString === "function" && !/\[native code\]/.test(String(value.toString));
    return hasOwnText ? String(value) : inspect(value, 0);
  },
  d: (value) => numeric(value, Number),
  i: (value) => numeric(value, Number.parseInt),
  f: (value) => numeric(value, Number.parseFloat),
  j(value) {
    try {
      return String(JSON.stringify(value));
    } catch {
      return "[Circular]";
    }
  },
  o: (value) => inspect(value, 4),
  O: (value) => inspect(value),
  c: () => "",
};

/** @param {unknown[]} args */
function format(args) {
  const parts = [];
  let next = 0;
  if (typeof args[0] === "string" && args.length > 1) {
    next = 1;
    const filled = args[0].replace(/%([sdifjoOc%])/g, (whole, letter) => {
      if (letter === "%") return "%";
      return next < args.length ? DIRECTIVES[letter](args[next++]) : whole;
    });
    parts.push(filled);
  }
  for (const value of args.slice(next))
    parts.push(typeof value === "string" ? value : inspect(value));
  return parts.join(" ");
}

let indent = "";

/** @param {number} level */
const writer =
  (level) =>
  (/** @type {unknown[]} */ ...args) => {
    if (!ops.op_admit_line()) return;
    const line = format(args).slice(0, LINE_LENGTH).replace(COLOUR, "");
    ops.op_log(level, indent ? line.replace(/^/gm, indent) : line);
  };

const [log, info, warn, error, debug] = Object.values(LEVELS).map(writer);
/** @type {Map<string, number>} */
const counts = new Map();
/** @type {Map<string, number>} */
const stopwatches = new Map();

/** @param {unknown[]} label */
function group(...label) {
  if (label.length > 0) log(...label);
  indent += "  ";
}

/** @param {unknown[]} rest */
function timeLog(label = "default", ...rest) {
  const started = stopwatches.get(label);
  if (started === undefined) warn(`No such label '${label}' for console.time`);
  else log("%s: %sms", label, (ops.op_clock() - started).toFixed(3), ...rest);
}

/** @param {any} data @param {string[]} [only] */
function table(data, only) {
  if (typeof data !== "object" || data === null) return log(data);
  const rows = Object.entries(data instanceof Map || data instanceof Set ? [...data] : data).slice(
    0,
    100,
  );
  const fields = rows.map(([, row]) =>
    typeof row === "object" && row !== null ? row : { Values: row },
  );
  const columns = only ?? [...new Set(fields.flatMap(Object.keys))];
  const cells = fields.map((row, i) => [
    rows[i][0],
    ...columns.map((key) => (key in row ? inspect(row[key], 0) : "")),
  ]);
  const head = ["(index)", ...columns];
  const widths = head.map((title, i) =>
    Math.max(title.length, ...cells.map((row) => row[i].length)),
  );
  /** @param {string[]} row */
  const line = (row) =>
    `\u2502 ${row.map((cell, i) => cell.padEnd(widths[i])).join(" \u2502 ")} \u2502`;
  /** @param {string} ends */
  const rule = ([left, middle, right]) =>
    left + widths.map((width) => "\u2500".repeat(width + 2)).join(middle) + right;
  const [top, middle, bottom] = [
    "\u250c\u252c\u2510",
    "\u251c\u253c\u2524",
    "\u2514\u2534\u2518",
  ].map(rule);
  log([top, line(head), middle, ...cells.map(line), bottom].join("\n"));
}

export const console = {
  log,
  info,
  warn,
  error,
  debug,
  table,
  group,
  groupCollapsed: group,
  groupEnd() {
    indent = indent.slice(2);
  },
  /** @param {unknown} value @param {{ depth?: number | null }} options */
  dir: (value, { depth = 2 } = {}) => log(inspect(value, depth ?? Infinity)),
  /** @param {unknown[]} args */
  trace: (...args) => error(Object.assign(new Error(format(args)), { name: "Trace" }).stack),
  /** @param {unknown} holds @param {unknown[]} args */
  assert(holds, ...args) {
    if (!holds) warn(args.length > 0 ? `Assertion failed: ${format(args)}` : "Assertion failed");
  },
  count(label = "default") {
    counts.set(label, (counts.get(label) ?? 0) + 1);
    log(`${label}: ${counts.get(label)}`);
  },
  countReset(label = "default") {
    counts.delete(label);
  },
  time(label = "default") {
    stopwatches.set(label, ops.op_clock());
  },
  timeLog,
  timeEnd(label = "default") {
    timeLog(label);
    stopwatches.delete(label);
  },
  clear() {},
};
