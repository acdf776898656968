// `CSV`, `YAML` and `XML`. The parsing and the writing are native.

import { noteReply } from "../misreads.js";
import { bytesOf, library, ops } from "../native.js";

const { parse, stringify } = JSON;

/** What a spreadsheet would run, unless it is a plain number. */
const FORMULA = /^(?![+-]?[\d.,]+(e[+-]?\d+)?%?$)(\s*[=+\-@＝＋－＠]|[\t\r])/i;

/** The encoding that the start of a file names. @param {Uint8Array} bytes */
function encodingOf(bytes) {
  const start = String.fromCharCode(...bytes.subarray(0, 100));
  if (start.startsWith("\xff\xfe")) return "utf-16le";
  if (start.startsWith("\xfe\xff")) return "utf-16be";
  return (
    /^<\?xml[^>]* encoding=["']([\w-]+)/.exec(start)?.[1].replace(/^utf-16$/i, "utf-8") ?? "utf-8"
  );
}

/** @param {any} input */
function textOf(input) {
  if (typeof input === "string") return input;
  if (!ArrayBuffer.isView(input) && !(input instanceof ArrayBuffer)) {
    throw new TypeError("parse takes a string or bytes. This may have been parsed already.");
  }
  const bytes = bytesOf(input);
  const decoder = new (library("web/encoding").TextDecoder)(encodingOf(bytes), { fatal: true });
  try {
    return decoder.decode(bytes);
  } catch {
    throw new TypeError(
      `The bytes are not ${decoder.encoding}. Decode them first, as with new TextDecoder("windows-1252") for Excel's CSV.`,
    );
  }
}

/** JSON in which a BigInt is a number. @param {unknown} value */
const toJson = (value) =>
  stringify(value ?? null, (_, part) =>
    typeof part === "bigint" ? /** @type {any} */ (JSON).rawJSON(part) : part,
  );

/** @param {any} value */
function cellOf(value) {
  const plain = value?.toJSON?.() ?? value ?? "";
  const text = typeof plain === "object" ? toJson(plain) : String(plain);
  return typeof plain === "string" && FORMULA.test(text) ? `'${text}` : text;
}

export const CSV = {
  /** @param {unknown} input @param {{ delimiter?: string, header?: boolean, skip?: number }} options */
  parse(input, options = {}) {
    const json = ops.op_csv_parse(textOf(input), options);
    /** @type {string[][]} */
    const table = parse(json);
    if (options.header === false) return table;
    const names = table.shift() ?? [];
    const rows = table.map((cells) =>
      Object.fromEntries(names.map((name, at) => [name, cells[at]])),
    );
    noteReply(["CSV.parse"], rows, json.length);
    return rows;
  },

  /** @param {Iterable<any>} given Objects, or arrays of cells. @param {{ delimiter?: string, columns?: string[] }} options */
  stringify(given, { delimiter = ",", columns } = {}) {
    const rows = [...given];
    if (rows.some((row) => typeof row !== "object" || row === null)) {
      throw new TypeError("CSV.stringify takes an array of objects, or of arrays.");
    }
    const names = columns ?? [
      ...new Set(rows.flatMap((row) => (Array.isArray(row) ? [] : Object.keys(row)))),
    ];
    const table = rows.map((row) => (Array.isArray(row) ? row : names.map((name) => row[name])));
    if (names.length > 0) table.unshift(names);
    return ops.op_csv_write(
      stringify(table.map((row) => Array.from(row, (cell) => cellOf(cell).toWellFormed()))),
      delimiter,
    );
  },
};

export const YAML = {
  /** @param {unknown} input */
  parse(input) {
    const [first = null, ...more] = YAML.parseAll(input);
    if (more.length > 0) throw new Error("There are several documents. Use YAML.parseAll.");
    return first;
  },

  /** @param {unknown} input */
  parseAll: (input) => ops.op_yaml_parse(textOf(input)),

  /** @param {unknown} value */
  stringify: (value) => ops.op_yaml_write(toJson(value)),
};

export const XML = {
  /** @param {unknown} input @param {{ arrays?: string[] }} options */
  parse: (input, options = {}) => parse(ops.op_xml_parse(textOf(input), options)),

  /** @param {unknown} value */
  stringify: (value) => ops.op_xml_write(toJson(value)),
};
