// Shows a value as Node's `util.inspect` does with its default options.

import { core } from "./native.js";

export const CUSTOM_INSPECT = Symbol.for("nodejs.util.inspect.custom");

/** How the web's classes show themselves. */
const WEB_INSPECT = Symbol.for("Deno.privateCustomInspect");

const LINE_WIDTH = 80;
const MAX_ITEMS = 100;
/** A log line is cut long before this many values, so showing more would only take time. */
const MAX_VALUES = 5000;

/** @type {Record<string, string>} */
const ESCAPES = { "\n": "\\n", "\t": "\\t", "\r": "\\r", "\b": "\\b", "\f": "\\f", "\\": "\\\\" };

/** @param {string} text */
function quote(text) {
  const mark = ["'", '"', "`"].find((candidate) => !text.includes(candidate)) ?? "'";
  const escaped = text.slice(0, 10000).replace(/[\p{Cc}\\']/gu, (character) => {
    if (character === "'") return mark === "'" ? "\\'" : "'";
    return (
      ESCAPES[character] ??
      `\\x${character.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0")}`
    );
  });
  return mark + escaped + mark;
}

/** @param {number} count @param {string} noun */
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** Lays many short items out in columns. @param {string[]} items @param {number} indent @param {boolean} numbers */
function inColumns(items, indent, numbers) {
  const tail = items.length > MAX_ITEMS ? items.slice(-1) : [];
  const cells = items.slice(0, items.length - tail.length);
  const total = cells.reduce((sum, cell) => sum + cell.length + 2, 0);
  const widest = Math.max(...cells.map((cell) => cell.length)) + 2;
  if (widest * 3 + indent >= LINE_WIDTH || (total / widest <= 5 && widest > 8)) return items;
  // Aim for a square block, taking a character to be 2.5 times as high as it is wide.
  const cellWidth = Math.max(widest - 3 - Math.sqrt(widest - total / items.length), 1);
  const square = Math.round(Math.sqrt(2.5 * cellWidth * cells.length) / cellWidth);
  const columns = Math.min(square, Math.floor((LINE_WIDTH - indent) / widest), 12);
  if (columns <= 1) return items;
  const widths = Array.from({ length: columns }, (_, column) =>
    Math.max(...cells.filter((_, i) => i % columns === column).map((cell) => cell.length)),
  );
  const rows = [];
  for (let at = 0; at < cells.length; at += columns) {
    const row = cells.slice(at, at + columns).map((cell, column, { length }) => {
      const text = column < length - 1 ? `${cell}, ` : cell;
      const width = widths[column] + text.length - cell.length;
      return numbers ? text.padStart(width) : text.padEnd(column < length - 1 ? width : 0);
    });
    rows.push(row.join(""));
  }
  return [...rows, ...tail];
}

class Inspection {
  /** @type {object[]} */
  ancestors = [];
  /** The objects that contain themselves. @type {object[]} */
  circular = [];
  values = 0;
  /** The level of the object that was opened last. */
  lastLevel = 0;

  /** @param {number} depth */
  constructor(depth) {
    this.depth = depth;
  }

  /** @param {any} value @returns {string} */
  show(value) {
    if (++this.values > MAX_VALUES) return "...";
    if (typeof value === "string") return quote(value);
    if (typeof value === "bigint") return `${value}n`;
    if (Object(value) !== value) return Object.is(value, -0) ? "-0" : String(value);
    if (typeof value[CUSTOM_INSPECT] === "function") {
      const custom = value[CUSTOM_INSPECT](this.depth, {}, inspect);
      if (custom !== value) return typeof custom === "string" ? custom : this.show(custom);
    }
    if (typeof value[WEB_INSPECT] === "function" && !(value instanceof Error)) {
      return value[WEB_INSPECT]((/** @type {unknown} */ part) => this.show(part), {});
    }
    if (this.ancestors.includes(value)) {
      if (!this.circular.includes(value)) this.circular.push(value);
      return `[Circular *${this.circular.indexOf(value) + 1}]`;
    }
    this.ancestors.push(value);
    const text = this.showObject(value, this.ancestors.length - 1);
    this.ancestors.pop();
    return this.circular.includes(value)
      ? `<ref *${this.circular.indexOf(value) + 1}> ${text}`
      : text;
  }

  /** @param {any} value @param {number} level */
  showObject(value, level) {
    const prototype = Object.getPrototypeOf(value);
    const name =
      prototype === null ? "[Object: null prototype]" : prototype.constructor?.name || "Object";
    const isList =
      Array.isArray(value) || (ArrayBuffer.isView(value) && !(value instanceof DataView));
    const skipsKeys =
      (isList && /** @type {any} */ (value).length > MAX_ITEMS) ||
      value instanceof String ||
      value[Symbol.toStringTag] === "URLSearchParams";
    const keys = (skipsKeys ? [] : Reflect.ownKeys(value)).filter(
      (key) =>
        Object.prototype.propertyIsEnumerable.call(value, key) &&
        !(isList && /^\d+$/.test(String(key))) &&
        !(value instanceof Error && (key === "message" || key === "name")),
    );
    const atom = this.atom(value, name, level);
    const hidden =
      value instanceof Error
        ? ["cause", "errors"].filter((key) => key in value && !keys.includes(key))
        : [];
    if (atom !== undefined && keys.length + hidden.length === 0) return atom;

    const size = isList
      ? /** @type {any} */ (value).length
      : value instanceof Map || value instanceof Set
        ? value.size
        : undefined;
    let prefix = atom ?? (size === undefined ? name : `${name}(${size})`);
    if (prefix === "Object" || (name === "Array" && isList)) prefix = "";
    const [open, close] = isList ? "[]" : "{}";
    const start = prefix ? `${prefix} ${open}` : open;
    const empty = !size && keys.length + hidden.length === 0 && !(value instanceof Promise);
    if (empty) return start + close;
    if (level > this.depth) return prototype === null ? name : `[${name}]`;

    this.lastLevel = level;
    let entries = this.items(value, isList, size ?? 0);
    for (const key of keys.slice(0, MAX_VALUES)) entries.push(this.property(value, key));
    for (const key of hidden) entries.push(`[${key}]: ${this.show(value[key])}`);

    const count = entries.length;
    if (isList && count > 6 && entries.every((entry) => !entry.includes("\n"))) {
      const numbers = Array.prototype.slice
        .call(value, 0, count)
        .every((n) => /^(number|bigint)$/.test(typeof n));
      entries = inColumns(entries, 2 * level, numbers);
    }
    const width = entries.reduce(
      (sum, entry) => sum + entry.length + 2,
      start.length + 2 * level + 10,
    );
    const oneLine = `${start} ${entries.join(", ")} ${close}`;
    if (
      entries.length === count &&
      this.lastLevel - level < 3 &&
      width <= LINE_WIDTH &&
      !oneLine.includes("\n")
    ) {
      return oneLine;
    }
    const newline = `\n${"  ".repeat(level)}`;
    return `${start}${newline}  ${entries.join(`,${newline}  `)}${newline}${close}`;
  }

  /** The text of an object that is shown by more than its fields. @param {any} value @param {string} name @param {number} level */
  atom(value, name, level) {
    if (typeof value === "function") {
      if (/^class\b/.test(Function.prototype.toString.call(value))) {
        const parent = Object.getPrototypeOf(value).name;
        return `[class ${value.name || "(anonymous)"}${parent ? ` extends ${parent}` : ""}]`;
      }
      return value.name ? `[${name}: ${value.name}]` : `[${name} (anonymous)]`;
    }
    if (value instanceof Error)
      return String(value.stack || value).replaceAll("\n", `\n${"  ".repeat(level)}`);
    if (value instanceof Date)
      return Number.isNaN(value.getTime()) ? "Invalid Date" : value.toISOString();
    if (value instanceof RegExp) return String(value);
    if (value instanceof WeakMap || value instanceof WeakSet) return `${name} { <items unknown> }`;
    if (value instanceof ArrayBuffer) return `${name} { byteLength: ${value.byteLength} }`;
    if ([Number, String, Boolean].some((box) => value instanceof box))
      return `[${name}: ${this.show(value.valueOf())}]`;
    const tag = value[Symbol.toStringTag];
    const showsAll =
      typeof tag === "string" &&
      /^(URLSearchParams|Temporal\.[A-Z]\w+)$/.test(tag) &&
      tag !== "Temporal.Now";
    if (showsAll) return `${tag} { ${quote(String(value))} }`;

    return typeof tag === "string" && name === "Object" ? `Object [${tag}] {}` : undefined;
  }

  /** @param {any} value @param {boolean} isList @param {number} size */
  items(value, isList, size) {
    if (value instanceof Promise) {
      const [state, result] = core.getPromiseDetails(value);
      return [
        state === 0 ? "<pending>" : `${state === 2 ? "<rejected> " : ""}${this.show(result)}`,
      ];
    }
    const items = [];
    let shown = 0;
    if (isList) {
      while (shown < size && items.length < MAX_ITEMS) {
        const from = shown;
        while (shown < size && !(shown in value)) shown++;
        items.push(
          shown > from ? `<${counted(shown - from, "empty item")}>` : this.show(value[shown++]),
        );
      }
    } else if (size > 0) {
      for (const [key, item] of value.entries().take(MAX_ITEMS)) {
        shown = items.push(
          value instanceof Map ? `${this.show(key)} => ${this.show(item)}` : this.show(item),
        );
      }
    }
    if (shown < size) items.push(`... ${counted(size - shown, "more item")}`);
    return items;
  }

  /** @param {object} owner @param {string | symbol} key */
  property(owner, key) {
    const { get, set, value } = Object.getOwnPropertyDescriptor(owner, key) ?? {};
    const label = typeof key === "symbol" || /^[a-z_]\w*$/i.test(key) ? String(key) : quote(key);
    if (!get && !set) return `${label}: ${this.show(value)}`;
    return `${label}: [${[get && "Getter", set && "Setter"].filter(Boolean).join("/")}]`;
  }
}

/** @param {unknown} value */
export function inspect(value, depth = 2) {
  return new Inspection(depth).show(value);
}
