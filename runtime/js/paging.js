// How `r.paginate` finds the next page. Stopping early would give a wrong answer silently, so it errs towards asking.

import { countsMore, hasMore, isToken, itemReader, unpageable } from "./page.js";

/** @typedef {{ cursor?: number, at?: unknown }} Page */
/** @typedef {{ name: string, counts_pages: boolean, is_number: boolean, default: unknown }} Position */
/** @typedef {{ cursor?: number, position?: Position, headers_say_more?: true, body: any }} Answer */

/** @param {unknown} value */
const text = (value) =>
  JSON.stringify(value, (_, part) => (typeof part === "bigint" ? `${part}` : part));

/** @param {any[]} items */
const haveIds = (items) => items.every((item) => item?.id != null);

/** Ids tell pages apart best, since a field such as a signed URL changes with each request. @param {any[]} items */
const fingerprint = (items) => text(haveIds(items) ? items.map((item) => item.id) : items);

/** How many of the first items of a page were the last of the one before. @param {any[]} before @param {any[]} items */
function overlap(before, items) {
  const start = haveIds(items) ? before.findLastIndex((item) => item?.id === items[0]?.id) : -1;
  return start >= 0 && text(before.slice(start)) === text(items.slice(0, before.length - start))
    ? before.length - start
    : 0;
}

/** @param {string} name @param {any[]} args @param {(page: Page) => Promise<Answer>} fetch */
export async function* everyItem(name, args, fetch) {
  const itemsOf = itemReader(name);
  const stuck = () =>
    unpageable(`${name} has more items but gives no next page that r.paginate can follow.`);

  let page = await fetch({});
  let items = itemsOf(page.body);
  yield* items;
  if (page.cursor !== undefined) {
    while (page.cursor !== undefined) {
      page = await fetch({ cursor: page.cursor });
      yield* itemsOf(page.body);
    }
    return;
  }

  const [{ position }, size] = [page, items.length];
  /** @type {any} Where the latest page starts. */
  let at =
    args.map((argument) => argument?.[position?.name ?? ""]).find((given) => given != null) ??
    position?.default;
  let reached =
    size + (position?.counts_pages ? Math.max((at ?? 0) - 1, 0) * size : Number(at) || 0);
  for (let isFirst = true; ;) {
    const [{ body }, before] = [page, items];
    const more = page.headers_say_more ?? hasMore(body, reached, before.length);
    if (!(more ?? (position?.is_number && before.length > 0))) return;
    // If nothing says whether pages count from 0 or 1, page 1 shows it.
    const isProbe = position?.counts_pages && at == null;
    const next = position?.counts_pages
      ? Number(at ?? 0) + 1
      : (body?.next_offset ?? (isToken(body?.offset) ? body.offset : reached));
    if (!position || next === at) throw stuck();
    try {
      page = await fetch({ at: (at = next) });
    } catch (/** @type {any} */ error) {
      // After full pages, a 400 may be a limit on how deep the list can be read.
      const ends = isFirst || before.length < size ? [400, 404, 416, 422] : [404, 416];
      if (!more && ends.includes(error.status)) return;
      throw error.field === position.name ? stuck() : error;
    }

    items = itemsOf(page.body);
    if (items.length === 0) {
      // The parameter does not count what its name suggests.
      if (isFirst && countsMore(page.body, reached)) throw stuck();
    } else if (fingerprint(items) === fingerprint(before)) {
      if (isProbe) continue;
      // Rows without ids may really be alike.
      const isRepeat =
        haveIds(items) || !(more || (items.length > 1 && new Set(items.map(text)).size === 1));
      if (isRepeat && more) throw stuck();
      if (isRepeat) return;
    } else if (
      isProbe &&
      items.length === size &&
      fingerprint(itemsOf((await fetch({})).body)) !== fingerprint(before)
    ) {
      throw unpageable(
        `${name} changes between requests, so pass the number of its first page as \`${position.name}\`.`,
      );
    }
    [isFirst, reached] = [false, reached + items.length];
    yield* items.slice(overlap(before, items));
  }
}
