// How `r.paginate` finds the next page. Stopping early would give a wrong answer silently, so it errs towards asking.

import { coded } from "./errors.js";

/** @typedef {{ cursor?: number, at?: unknown }} Page */
/** @typedef {{ name: string, counts_pages: boolean, is_number: boolean, default: unknown }} Position */
/** @typedef {{ cursor?: number, position?: Position, body: any }} Answer */

/** What tells a page from another. Ids are best, since a field such as a signed URL changes with each request. @param {any[]} items */
function fingerprint(items) {
  const byIds = items.every((item) => item?.id != null);
  const parts = byIds ? items.map((item) => item.id) : items;
  return { byIds, text: JSON.stringify(parts, (_, value) => (typeof value === "bigint" ? `${value}` : value)) };
}

/** Reads a page's items: the body, or else the array that was the longest on the first page to have any. @param {string} name */
function itemReader(name) {
  /** @type {string | undefined} */
  let key;
  return (/** @type {any} */ body) => {
    if (Array.isArray(body) || body === null) return body ?? [];
    if (key !== undefined) return Array.isArray(body[key]) ? body[key] : [];
    const [longest] = Object.entries(body)
      .filter(([, value]) => Array.isArray(value))
      .sort(([, a], [, b]) => b.length - a.length);
    if (!longest) throw coded({ code: "UPSTREAM_ERROR", message: `${name} returned no list to page through.` });
    if (longest[1].length > 0) key = longest[0];
    return longest[1];
  };
}

/** @param {string} name @param {any[]} args @param {(page: Page) => Promise<Answer>} fetch */
export async function* everyItem(name, args, fetch) {
  const itemsOf = itemReader(name);
  /** @param {string} problem */
  const failure = (problem) => coded({ code: "UPSTREAM_ERROR", message: `${name} ${problem}` });
  const stuck = () => failure("has more items but gives no next page that r.paginate can follow. Page it by hand.");

  let { cursor, position, body } = await fetch({});
  let items = itemsOf(body);
  yield* items;
  if (cursor !== undefined) {
    while (cursor !== undefined) {
      ({ cursor, body } = await fetch({ cursor }));
      yield* itemsOf(body);
    }
    return;
  }

  /** @type {any} Where the latest page starts. */
  let at = args.map((argument) => argument?.[position?.name ?? ""]).find((given) => given != null) ?? position?.default;
  const size = items.length;
  let reached = size + (position?.counts_pages ? Math.max((at ?? 0) - 1, 0) * size : Number(at) || 0);
  for (let isFirst = true; ; ) {
    const more = hasMore(body, reached, items.length);
    if (!(more ?? (position?.is_number && items.length > 0))) return;
    // If nothing says whether pages count from 0 or 1, page 1 shows it.
    const isProbe = position?.counts_pages && at == null;
    const next = position?.counts_pages ? Number(at ?? 0) + 1 : (body.next_offset ?? (isToken(body.offset) ? body.offset : reached));
    if (!position || next === at) throw stuck();
    const [before, looksLast] = [fingerprint(items), isFirst || items.length < size];
    try {
      ({ body } = await fetch({ at: (at = next) }));
    } catch (/** @type {any} */ error) {
      // After full pages, a 400 may be a limit on how deep the list can be read.
      if (!more && ([404, 416].includes(error.status) || (looksLast && [400, 422].includes(error.status)))) return;
      throw error.field === position.name ? stuck() : error;
    }
    items = itemsOf(body);
    if (items.length > 0 && fingerprint(items).text === before.text) {
      if (isProbe) continue;
      if (!more) return;
      if (before.byIds) throw stuck();
    } else if (isProbe && items.length === size && fingerprint(itemsOf((await fetch({})).body)).text !== before.text) {
      throw failure(`changes between requests. Pass the number of its first page as \`${position.name}\`.`);
    }
    [isFirst, reached] = [false, reached + items.length];
    yield* items;
  }
}

/** @param {unknown} offset */
const isToken = (offset) => typeof offset === "string" && Number.isNaN(Number(offset));

/**
 * Whether a page says that more follows, in any of the usual ways. It is `undefined` if the page does not say.
 * @param {any} body @param {number} reached @param {number} count @returns {boolean | undefined}
 */
function hasMore(body, reached, count) {
  /** @type {(part: any) => [string, any][]} */
  const entries = (part) => (typeof part === "object" && part && !Array.isArray(part) ? Object.entries(part) : []);
  const nested = entries(body).flatMap(([key, part]) => (/meta|pag|links/i.test(key) ? entries(part) : []));
  const fields = [...entries(body), ...nested];
  const named = (/** @type {RegExp} */ pattern) => fields.filter(([key]) => pattern.test(key)).map(([, value]) => value);
  const [stated] = named(/^has_?(more|next(_?page)?)$/i);
  if (typeof stated === "boolean") return stated;
  const totals = named(/^total_?(count|items|results)?$/i).filter((total) => typeof total === "number");
  const nexts = named(/^(@odata\.)?next_?(page)?_?(cursor|token|offset|url|link)?$/i);
  if (count > 0 && (totals.some((total) => total > reached) || nexts.some(Boolean) || isToken(body.offset))) return true;
  // A `total` may count this page alone, so it does not prove the end.
  return nexts.length > 0 ? false : undefined;
}
