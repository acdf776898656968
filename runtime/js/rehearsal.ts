// Run by the zygote and by each idle cell, so that the usual paths are compiled and paged in before a real snippet.
interface Item { id: number; name: string; size?: number }
const limit: number = 2;
const items: Item[] = await r.source.list({ limit, state: "open" });
const [first, second] = await Promise.all([r.source.get({ id: 1 }), r.source.get({ id: items.length + 1 })]);
const sizes = new Map<string, number>();
for (const item of items) sizes.set(item.name, (sizes.get(item.name) ?? 0) + item.id);
let total = 0;
for (let i = 0; i < limit; i++) total += first[i].id * second.length;
return { total, names: items.filter((item) => item.id < 9).map((item) => `${item.name}!`), sum: [...sizes.values()].reduce((a, b) => a + b, 0) };
