// How `r.paginate` finds the next page. Stopping early would give a wrong answer silently, so it errs towards asking.

import { coded } from "./errors.js";

/** @typedef {{ cursor?: number, at?: unknown }} Page */
/** @typedef {{ name: string, counts_pages: boolean, is_number: boolean, default: unknown }} Position */
/** @typedef {{ cursor?: number, position?: Position, body: any }} Answer */

/** What an API may answer for a page past its last. */
const PAST_THE_END = ["HTTP_404", "HTTP_416"];

/** @param {unknown} items */
const fingerprint = (items) => JSON.stringify(items, (_, value) => (typeof value === "bigint" ? `${value}` : value));

/** @param {string} name @param {any[]} args @param {(page: Page) => Promise<Answer>} fetch */
export async function* everyItem(name, args, fetch) {
  let { cursor, position, body } = await fetch({});
  const [key] = Object.entries(Array.isArray(body) ? {} : (body ?? {}))
    .filter(([, value]) => Array.isArray(value))
    .sort(([, a], [, b]) => b.length - a.length)[0] ?? [];
  /** @returns {unknown[]} */
  const list = () => {
    const items = (key === undefined ? body : body?.[key]) ?? (key !== undefined || body === null ? [] : body);
    if (Array.isArray(items)) return items;
    throw coded({ code: "UPSTREAM_ERROR", message: `${name} returned no list to page through.` });
  };
  const stuck = () => {
    const message = `${name} has more items but gives no next page that r.paginate can follow. Page it by hand.`;
    return coded({ code: "UPSTREAM_ERROR", message });
  };

  if (cursor !== undefined) {
    for (; cursor !== undefined; { cursor, body } = await fetch({ cursor })) yield* list();
    return yield* list();
  }
  /** @type {any} Where this page starts. If nothing says whether pages count from 0 or 1, page 1 is asked for too. */
  let at = args.map((argument) => argument?.[position?.name ?? ""]).find((given) => given != null) ?? position?.default;
  let reached = position?.counts_pages ? Math.max((at ?? 0) - 1, 0) * list().length : Number(at) || 0;
  for (let previous = "", mayRepeat = false; ; ) {
    const items = list();
    const print = position?.is_number ? fingerprint(items) : "";
    const isRepeat = items.length > 0 && print !== "" && print === previous;
    if (!isRepeat) {
      reached += items.length;
      yield* items;
    }
    const more = hasMore(body, reached, items.length);
    if (!(more ?? (position?.is_number && items.length > 0))) return;
    const next = position?.counts_pages ? Number(at ?? 0) + 1 : (body.next_offset ?? (isToken(body.offset) ? body.offset : reached));
    if (!position || next === at || (isRepeat && !mayRepeat)) {
      if (more) throw stuck();
      return;
    }
    [previous, mayRepeat, at] = [print, position.counts_pages && at == null, next];
    try {
      ({ body } = await fetch({ at }));
    } catch (/** @type {any} */ error) {
      if (!more && PAST_THE_END.includes(error.code)) return;
      throw error.field === position.name ? stuck() : error;
    }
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
