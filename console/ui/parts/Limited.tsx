import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

const STEP = 100;

interface Props<Item> {
  items: Item[];
  children: (shown: Item[]) => ComponentChildren;
}

/** Shows the start of a long list, and more of it on request. */
export function Limited<Item>({ items, children }: Props<Item>) {
  const [limit, setLimit] = useState(STEP);
  return (
    <>
      {children(items.slice(0, limit))}
      {items.length > limit && (
        <button class="more" onClick={() => setLimit(limit * 3)}>
          Show more of {items.length.toLocaleString("en")}
        </button>
      )}
    </>
  );
}
