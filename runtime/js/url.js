// `URL` and `URLSearchParams`. The parsing is native.

import { ops } from "./native.js";

/** Ties parameters to their URL: they take `query`, and call `changed` with each new one.
 * @type {(params: URLSearchParams, query: string, changed: (query: string) => void) => void} */
let attach;

/** @param {unknown} value */
const text = (value) => String(value).toWellFormed();

export class URLSearchParams {
  /** @type {[string, string][]} */
  #pairs = [];
  /** @type {((query: string) => void) | undefined} */
  #changed;

  static {
    attach = (params, query, changed) => {
      params.#pairs = ops.op_query_parse(query.slice(1));
      params.#changed = changed;
    };
  }

  /** @param {string | Iterable<unknown[]> | Record<string, unknown>} init */
  constructor(init = "") {
    if (typeof init !== "object" || init === null) {
      this.#pairs = ops.op_query_parse(text(init).replace(/^\?/, ""));
      return;
    }
    for (const pair of Symbol.iterator in init ? init : Object.entries(init)) {
      if (pair.length !== 2) throw new TypeError("Each parameter must be a [name, value] pair.");
      this.#pairs.push([text(pair[0]), text(pair[1])]);
    }
  }

  /** @param {unknown} name @param {unknown} [value] @returns {(pair: [string, string]) => boolean} */
  static #matching(name, value) {
    return (pair) => pair[0] === text(name) && (value === undefined || pair[1] === text(value));
  }

  /** @param {[string, string][]} pairs */
  #update(pairs) {
    this.#pairs = pairs;
    this.#changed?.(this.toString());
  }

  get size() {
    return this.#pairs.length;
  }

  /** @param {unknown} name @param {unknown} value */
  append(name, value) {
    this.#pairs.push([text(name), text(value)]);
    this.#update(this.#pairs);
  }

  /** @param {unknown} name @param {unknown} [value] */
  delete(name, value) {
    const matches = URLSearchParams.#matching(name, value);
    this.#update(this.#pairs.filter((pair) => !matches(pair)));
  }

  /** @param {unknown} name */
  get(name) {
    return this.#pairs.find(URLSearchParams.#matching(name))?.[1] ?? null;
  }

  /** @param {unknown} name */
  getAll(name) {
    return this.#pairs.filter(URLSearchParams.#matching(name)).map((pair) => pair[1]);
  }

  /** @param {unknown} name @param {unknown} [value] */
  has(name, value) {
    return this.#pairs.some(URLSearchParams.#matching(name, value));
  }

  /** @param {unknown} name @param {unknown} value */
  set(name, value) {
    const matches = URLSearchParams.#matching(name);
    const first = this.#pairs.find(matches);
    if (!first) return this.append(name, value);
    first[1] = text(value);
    this.#update(this.#pairs.filter((pair) => pair === first || !matches(pair)));
  }

  sort() {
    this.#update(this.#pairs.sort(([a], [b]) => (a < b ? -1 : Number(a > b))));
  }

  /** @param {(value: string, name: string, params: this) => void} callback @param {unknown} [receiver] */
  forEach(callback, receiver) {
    for (const [name, value] of this.#pairs) callback.call(receiver, value, name, this);
  }

  entries() {
    return this.#pairs.map((pair) => [...pair]).values();
  }

  keys() {
    return this.#pairs.map((pair) => pair[0]).values();
  }

  values() {
    return this.#pairs.map((pair) => pair[1]).values();
  }

  [Symbol.iterator]() {
    return this.entries();
  }

  toString() {
    return ops.op_query_serialize(this.#pairs);
  }

  get [Symbol.toStringTag]() {
    return "URLSearchParams";
  }
}

/** @param {unknown} url @param {unknown} [base] */
const parse = (url, base) => ops.op_url_parse(text(url), base === undefined ? null : text(base));

/** @param {unknown} url @param {unknown} [base] */
function parseOrThrow(url, base) {
  const parts = parse(url, base);
  if (parts === null) throw new TypeError(`Invalid URL: ${url}`);
  return parts;
}

export class URL {
  #parts;
  /** @type {URLSearchParams | undefined} */
  #params;

  static {
    /** @type {(keyof UrlParts)[]} */
    const names = [
      "href",
      "protocol",
      "username",
      "password",
      "host",
      "hostname",
      "port",
      "pathname",
      "search",
      "hash",
    ];
    for (const name of names) {
      Object.defineProperty(this.prototype, name, {
        configurable: true,
        /** @this {URL} */
        get() {
          return this.#parts[name];
        },
        /** @this {URL} @param {unknown} value */
        set(value) {
          if (name === "href") this.#parts = parseOrThrow(value);
          else this.#set(name, text(value));
          if (this.#params) this.#attach(this.#params);
        },
      });
    }
  }

  /** @param {unknown} url @param {unknown} [base] */
  constructor(url, base) {
    this.#parts = parseOrThrow(url, base);
  }

  /** @param {unknown} url @param {unknown} [base] */
  static canParse(url, base) {
    return parse(url, base) !== null;
  }

  /** @param {unknown} url @param {unknown} [base] */
  static parse(url, base) {
    return URL.canParse(url, base) ? new URL(url, base) : null;
  }

  /** @param {string} name @param {string} value */
  #set(name, value) {
    this.#parts = ops.op_url_set(this.#parts.href, name, value) ?? this.#parts;
  }

  /** @param {URLSearchParams} params */
  #attach(params) {
    attach(params, this.#parts.search, (query) => this.#set("search", query));
    return params;
  }

  get origin() {
    return this.#parts.origin;
  }

  get searchParams() {
    return (this.#params ??= this.#attach(new URLSearchParams()));
  }

  toString() {
    return this.#parts.href;
  }

  toJSON() {
    return this.#parts.href;
  }

  get [Symbol.toStringTag]() {
    return "URL";
  }
}
