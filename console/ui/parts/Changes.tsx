import { isRecord, visible } from "../format";
import type { Changes as Slice, Diff } from "../types";
import { Limited } from "./Limited";

const MARKS: [keyof Slice, string, string][] = [
  ["new", "+", "good"],
  ["added", "+", "good"],
  ["changed", "~", "warn"],
  ["removed", "−", "bad"],
];

function rowsOf(diff: Diff) {
  return Object.entries(diff).flatMap(([part, slice]) =>
    MARKS.flatMap(([kind, mark, tone]) => {
      const names = isRecord(slice) ? slice[kind] : undefined;
      if (!Array.isArray(names)) return [];
      return names.map((name) => ({ part, kind, mark, tone, name: String(name) }));
    }),
  );
}

/** What a deploy or a rollback would change. */
export function Changes({ diff }: { diff: Diff }) {
  const rows = rowsOf(diff);
  if (rows.length === 0) return <p class="faint">{diff.summary ?? "Nothing would change."}</p>;
  return (
    <Limited items={rows}>
      {(shown) => (
        <ul class="card changes">
          {shown.map(({ part, kind, mark, tone, name }, at) => (
            <li key={at}>
              <b class={tone} aria-label={kind}>
                {mark}
              </b>
              <code>{visible(name)}</code>
              <span class="faint">{part}</span>
            </li>
          ))}
        </ul>
      )}
    </Limited>
  );
}
