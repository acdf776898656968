// Run by the zygote and by each idle cell, so that the usual paths are compiled and paged in before a real snippet.
// Each time, the names that end in a zero get another number.
interface Item {
  id_0: number;
  name_0: string;
  size?: number;
}
const limit: number = 2;
const items: Item[] = await r.source_0.list({ limit_0: limit, state: "open" });
const [first, second] = await Promise.all([
  r.source_0.get({ id_0: 1 }),
  r.source_0.get({ id_0: items.length + 1, tags: ["a"] }),
]);
const sizes = new Map<string, number>();
for (const item of items) sizes.set(item.name_0, (sizes.get(item.name_0) ?? 0) + item.id_0);
let total = 0;
for (let i = 0; i < limit; i++) total += first[i].id_0 * second.length;
const names = items.filter((item) => item.id_0 < 9).map((item) => `${item.name_0}!`);
return {
  total_0: total,
  names,
  sum: [...sizes.values()].sort((a, b) => b - a).reduce((a, b) => a + b, 0),
};
