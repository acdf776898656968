// `Headers`, `Request` and `Response` for hosted functions. A body is whole bytes, not a stream.

import { bytesOf } from "./native.js";
import { TextDecoder, TextEncoder } from "./text.js";
import { URL, URLSearchParams } from "./url.js";

/** @typedef {Iterable<unknown[]> | Record<string, unknown>} HeadersInit */

/** @param {unknown} name */
function headerName(name) {
  if (!/^[\w!#$%&'*+.^`|~-]+$/.test(String(name)))
    throw new TypeError(`"${name}" is not a header name.`);
  return String(name).toLowerCase();
}

export class Headers {
  /** @type {Map<string, string[]>} */
  #values = new Map();

  /** @param {HeadersInit} [init] */
  constructor(init) {
    if (!init) return;
    for (const [name, value] of Symbol.iterator in init ? init : Object.entries(init))
      this.append(name, value);
  }

  /** @param {unknown} name @param {unknown} value */
  append(name, value) {
    const [key, text] = [headerName(name), String(value).trim()];
    if (/[^\t\x20-\x7e\x80-\xff]/.test(text))
      throw new TypeError(`The header ${key} can hold only one line of Latin-1 text.`);
    this.#values.set(key, [...(this.#values.get(key) ?? []), text]);
  }

  /** @param {unknown} name @param {unknown} value */
  set(name, value) {
    this.delete(name);
    this.append(name, value);
  }

  /** @param {unknown} name */
  get(name) {
    return this.#values.get(headerName(name))?.join(", ") ?? null;
  }

  /** @param {unknown} name */
  has(name) {
    return this.#values.has(headerName(name));
  }

  /** @param {unknown} name */
  delete(name) {
    this.#values.delete(headerName(name));
  }

  getSetCookie() {
    return [...(this.#values.get("set-cookie") ?? [])];
  }

  entries() {
    /** @param {string} name */
    const lines = (name) => (name === "set-cookie" ? this.getSetCookie() : [this.get(name) ?? ""]);
    return [...this.#values.keys()]
      .sort()
      .flatMap((name) => lines(name).map((value) => [name, value]))
      .values();
  }

  keys() {
    return this.entries().map(([name]) => name);
  }

  values() {
    return this.entries().map(([, value]) => value);
  }

  /** @param {(value: string, name: string, headers: this) => void} callback */
  forEach(callback) {
    for (const [name, value] of this) callback(value, name, this);
  }

  [Symbol.iterator]() {
    return this.entries();
  }
}

class Body {
  bodyUsed = false;

  /** @param {any} body @param {HeadersInit} [headers] */
  constructor(body, headers) {
    this.headers = new Headers(headers);
    /** @type {Uint8Array | null} */
    this.body = null;
    if (body === null || body === undefined) return;
    if (body instanceof ArrayBuffer || ArrayBuffer.isView(body)) {
      this.body = bytesOf(body);
      return;
    }
    const type =
      body instanceof URLSearchParams ? "application/x-www-form-urlencoded" : "text/plain";
    if (!this.headers.has("content-type"))
      this.headers.set("content-type", `${type};charset=UTF-8`);
    this.body = new TextEncoder().encode(body);
  }

  async bytes() {
    if (this.bodyUsed) throw new TypeError("The body has been read already.");
    this.bodyUsed = this.body !== null;
    return this.body ?? new Uint8Array(0);
  }

  async arrayBuffer() {
    return (await this.bytes()).slice().buffer;
  }

  async text() {
    return new TextDecoder().decode(await this.bytes());
  }

  async json() {
    return JSON.parse(await this.text());
  }

  /** The fields of a URL-encoded form. */
  async formData() {
    if (!this.headers.get("content-type")?.startsWith("application/x-www-form-urlencoded")) {
      throw new TypeError(
        "formData() reads application/x-www-form-urlencoded. Send a file as the whole body.",
      );
    }
    return new URLSearchParams(await this.text());
  }
}

export class Request extends Body {
  /** @param {string | URL | Request} input @param {{ method?: string, headers?: HeadersInit, body?: unknown, redirect?: string }} init */
  constructor(input, init = {}) {
    const from = input instanceof Request ? input : undefined;
    super(init.body ?? from?.body, init.headers ?? from?.headers);
    /** @type {string} */
    this.url = from?.url ?? String(new URL(input));
    /** @type {string} */
    this.method = (init.method ?? from?.method ?? "GET").toUpperCase();
    /** @type {string} */
    this.redirect = init.redirect ?? from?.redirect ?? "follow";
  }

  clone() {
    return new Request(this);
  }
}

export class Response extends Body {
  url = "";

  /** @param {unknown} [body] @param {{ status?: number, statusText?: string, headers?: HeadersInit }} init */
  constructor(body, { status = 200, statusText = "", headers } = {}) {
    super(body, headers);
    if (!Number.isInteger(status) || status < 200 || status > 599)
      throw new RangeError("A status must be from 200 to 599.");
    this.status = status;
    this.statusText = statusText;
  }

  /** @param {unknown} value @param {{ status?: number, headers?: HeadersInit }} init */
  static json(value, init = {}) {
    const headers = new Headers(init.headers);
    if (!headers.has("content-type")) headers.set("content-type", "application/json");
    // Large integers come out of SQL as BigInts, which JSON.stringify alone refuses.
    const json = JSON.stringify(value, (_, part) =>
      typeof part === "bigint" ? String(part) : part,
    );
    return new Response(json, { ...init, headers });
  }

  /** @param {string | URL} url */
  static redirect(url, status = 302) {
    return new Response(null, { status, headers: { location: String(url) } });
  }

  get ok() {
    return this.status < 300;
  }

  clone() {
    return new Response(this.body, this);
  }
}
