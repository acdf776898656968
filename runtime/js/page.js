// What one page of a list says: its items, and whether more follow.

import { coded } from "./errors.js";

/** @param {string} message */
export const unpageable = (message) =>
  coded({ code: "UPSTREAM_ERROR", message: `${message} Page it by hand.` });

/** @param {unknown} offset */
export const isToken = (offset) => typeof offset === "string" && Number.isNaN(Number(offset));

/** @type {(part: any) => [string, any][]} */
const entries = (part) =>
  typeof part === "object" && part && !Array.isArray(part) ? Object.entries(part) : [];

/** Which array holds the items, or `undefined` while all are empty. @param {string} name @param {any} body */
function listKey(name, body) {
  const all = entries(body)
    .filter(([, value]) => Array.isArray(value))
    .map(([key]) => key);
  if (all.length === 0) throw unpageable(`${name} returned no list.`);
  const usual =
    all.length === 1
      ? all[0]
      : all.find((key) => /^(data|items|results|records|values?)$/i.test(key));
  const filled = all.filter(
    (key) => body[key].length > 0 && !/^(errors|warnings|links)$/i.test(key),
  );
  const key =
    usual ??
    (filled.length > 1
      ? filled.find((key) => name.toLowerCase().includes(key.toLowerCase()))
      : filled[0]);
  if (key === undefined && filled.length > 1)
    throw unpageable(`${name} returned several lists: ${filled.join(", ")}.`);
  return key;
}

/** Reads the items of each page of one list. @param {string} name @returns {(body: any) => any[]} */
export function itemReader(name) {
  /** @type {string | undefined} */
  let key;
  return (body) => {
    if (Array.isArray(body) || body === null) return body ?? [];
    key ??= listKey(name, body);
    const items = key !== undefined && Array.isArray(body[key]) ? body[key] : [];
    const error = items.length === 0 && (body.error || body.errors?.[0]);
    if (error)
      throw coded({
        code: "UPSTREAM_ERROR",
        message: `${name} returned an error in place of a page.`,
        body,
      });
    return items;
  };
}

/** The values of the fields with such a name, at the top or among the page's metadata. @param {any} body @param {RegExp} pattern */
function named(body, pattern) {
  const nested = entries(body).flatMap(([key, part]) =>
    /meta|pag|links/i.test(key) ? entries(part) : [],
  );
  return [...entries(body), ...nested]
    .filter(([key]) => pattern.test(key.replaceAll("_", "")))
    .map(([, value]) => value);
}

/** @param {any} body @param {number} reached */
export const countsMore = (body, reached) =>
  named(body, /^total(count|items|results|size|elements)?$/i).some(
    (total) => typeof total === "number" && total > reached,
  );

/**
 * Whether a page says that more follows, in any of the usual ways. It is `undefined` if the page does not say.
 * @param {any} body @param {number} reached @param {number} count @returns {boolean | undefined}
 */
export function hasMore(body, reached, count) {
  const [stated] = named(body, /^has(more|next(page)?)$/i);
  if (typeof stated === "boolean") return stated;
  const [isLast] = named(body, /^(islast(page)?|last|done)$/i);
  if (typeof isLast === "boolean") return !isLast;
  const nexts = named(
    body,
    /^((@odata\.)?next(page|records)?(cursor|token|offset|url|link|marker)?|continu(e|ation(token)?)|lastevaluatedkey)$/i,
  );
  if (count > 0 && (countsMore(body, reached) || nexts.some(Boolean) || isToken(body.offset)))
    return true;
  // A `total` may count this page alone, so it does not prove the end.
  return nexts.length > 0 ? false : undefined;
}
