// `r.paginate`. The server finds the pages of a list, unless the snippet says how.

import { encodeArguments } from "./encode.js";
import { coded } from "./errors.js";

/** As `ListStep` in the gate. @typedef {"page" | { open: { id: number, items?: string[] } } | { next: number } | { close: number }} Step */
/** @typedef {(step: Step, args: unknown[]) => Promise<any>} Send */
/** @typedef {{ items?: (page: any) => any, next?: (page: any, args: any) => unknown }} Paging */
/** @typedef {{ body: any, list: string[] | null, repeated: number }} Batch */

/** How far into a page a list is looked for. */
const DEPTH = 6;
let lastList = 0;

/** @param {string} message */
const misused = (message) => coded({ code: "INVALID_ARGUMENT", message });

/** @param {Send} send @param {any[]} given The arguments after the operation. */
export function everyItem(send, given) {
  const last = given.at(-1);
  if (typeof last?.items !== "function" && typeof last?.next !== "function") {
    return foundPages(send, given);
  }
  const { items, next, ...options } = last;
  const args = given.slice(0, -1);
  if (Object.keys(options).length > 0) args.push(options);
  if (options.response && !(items && next)) {
    throw misused("With `response: true`, r.paginate needs both `items` and `next`.");
  }
  return next ? toldPages(send, args, { items, next }) : foundPages(send, args, items);
}

/** @param {Send} send @param {unknown[]} args @param {Paging["items"]} [items] */
async function* foundPages(send, args, items) {
  const id = ++lastList;
  const path = items && pathOfItems(await send("page", args), items);
  /** @type {Batch | null} */
  let batch = await send({ open: { id, items: path } }, args);
  try {
    for (; batch; batch = await send({ next: id }, [])) {
      const list = listOf(batch);
      const own = items && list.length > 0 ? await itemsOf(batch.body, items) : list;
      if (batch.repeated > 0 && own.length !== list.length) {
        throw misused("The pages overlap, so `items` must return one item for each in the page.");
      }
      for (let at = batch.repeated; at < own.length; at++) yield own[at];
    }
  } finally {
    if (batch) send({ close: id }, []);
  }
}

/** @param {Send} send @param {unknown[]} args @param {Paging} paging */
async function* toldPages(send, args, { items, next }) {
  // A built-in operation has its named arguments last, and a source's has them first.
  const named = Math.max(
    args.findIndex((value) => typeof value === "object" && value),
    0,
  );
  const asked = new Set();
  for (args = args.toSpliced(named, 1, args[named] ?? {}); ;) {
    const [page, list] = await pageAndItems(send, args, items);
    const key = encodeArguments([args, list[0]]);
    if (asked.has(key)) {
      throw misused("`next` has led back to a page that came before. Return undefined at the end.");
    }
    asked.add(key);
    yield* list;
    const following = await next?.(page, args[named]);
    if (!following) return;
    if (typeof following !== "object") {
      throw misused("`next` must return the next page's arguments, as in { ...args, cursor }.");
    }
    args = args.with(named, following);
  }
}

/** @param {Send} send @param {unknown[]} args @param {Paging["items"]} items @returns {Promise<[any, any[]]>} */
async function pageAndItems(send, args, items) {
  if (items) {
    const page = await send("page", args);
    return [page, await itemsOf(page, items)];
  }
  const id = ++lastList;
  const batch = await send({ open: { id } }, args);
  send({ close: id }, []);
  return [batch.body, listOf(batch)];
}

/** @param {Batch} batch @returns {any[]} */
function listOf({ body, list }) {
  return list ? list.reduce((part, key) => part[key], body) : [];
}

/** @param {any} page @param {NonNullable<Paging["items"]>} items @returns {Promise<any[]>} */
async function itemsOf(page, items) {
  const list = await items(page);
  if (Array.isArray(list)) return list;
  const fields = typeof page === "object" && page ? Object.keys(page).slice(0, 30).join(", ") : "";
  throw misused(
    `\`items\` must return an array, as \`page.rows ?? []\` does. The page has: ${fields}.`,
  );
}

/** Where the array that `items` picks is, unless it makes a new one. @param {any} page @param {NonNullable<Paging["items"]>} items */
function pathOfItems(page, items) {
  const list = items(page);
  /** @type {[any, string[]][]} */
  const places = [[page, []]];
  for (const [part, path] of places) {
    if (part === list) return Array.isArray(list) ? path : undefined;
    if (typeof part !== "object" || !part || Array.isArray(part) || path.length >= DEPTH) continue;
    for (const [key, inner] of Object.entries(part)) places.push([inner, [...path, key]]);
  }
}
