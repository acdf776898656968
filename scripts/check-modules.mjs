// Fails if a crate's top-level modules import each other in a cycle, or if more than the command line knows the wiring.

import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

const withoutComments = (source) => source.replace(/^\s*\/\/.*$/gm, "");

/** The first name of each path in `tree`: `a::b`, or `{a::b, c::{d, e}}`. */
function firstNames(tree) {
  if (!tree.startsWith("{")) return tree.match(/^\w+/) ?? [];
  const names = [];
  let depth = 0;
  let previous = "";
  for (const [token] of tree.matchAll(/\w+|[{},]/g)) {
    if (token === "{") depth += 1;
    else if (token === "}") depth -= 1;
    else if (depth === 1 && token !== "," && "{,".includes(previous)) names.push(token);
    if (depth === 0) break;
    previous = token;
  }
  return names;
}

/** Maps each name at a crate's root to the module that holds it. */
function rootNames(library) {
  const homes = new Map();
  for (const [, name] of library.matchAll(/\bmod (\w+);/g)) homes.set(name, name);
  for (const [, home, path] of library.matchAll(/\buse (\w+)::([^;]+);/g)) {
    const exported = path.match(/\w+\b(?!::)/g);
    for (const name of exported) homes.set(name, home);
  }
  return homes;
}

/** Maps each top-level module to those that it imports, and each of those to a file that does so. */
function imports(folder) {
  const homes = rootNames(withoutComments(readFileSync(join(folder, "lib.rs"), "utf8")));
  const graph = new Map();
  const sources = readdirSync(folder, { recursive: true }).filter((name) => name.endsWith(".rs"));
  for (const name of sources) {
    const file = join(folder, name);
    const steps = name.replace(/\.rs$/, "").split("/");
    const [module] = steps;
    if (!homes.has(module) || steps.includes("tests")) continue;
    const [source] = withoutComments(readFileSync(file, "utf8")).split(/^mod tests \{/m);
    const root = new RegExp(`(?<!::)\\b(crate::|(super::){${steps.length}})`, "g");
    const imported = graph.get(module) ?? new Map();
    for (const found of source.matchAll(root)) {
      for (const first of firstNames(source.slice(found.index + found[0].length))) {
        const home = homes.get(first);
        if (home && home !== module) imported.set(home, file);
      }
    }
    graph.set(module, imported);
  }
  return graph;
}

/** The shortest way from `start` back to itself, as the files that make each step. */
function cycleThrough(graph, start) {
  const ways = new Map([[start, []]]);
  for (const [module, way] of ways) {
    for (const [next, file] of graph.get(module) ?? []) {
      const longer = [...way, `${file} imports ${next}`];
      if (next === start) return longer;
      if (!ways.has(next)) ways.set(next, longer);
    }
  }
}

const faults = new Set();
const folders = [".", ...readdirSync(".")].map((crate) => join(crate, "src"));
for (const folder of folders.filter((path) => existsSync(join(path, "lib.rs")))) {
  const graph = imports(folder);
  for (const [module, imported] of graph) {
    const cycle = cycleThrough(graph, module);
    if (cycle) faults.add(`A cycle: ${cycle.toSorted().join("; ")}.`);
    if (imported.has("app") && module !== "cli")
      faults.add(`${imported.get("app")} imports app. Take the parts that it needs as arguments.`);
  }
}
for (const fault of faults) console.error(fault);
process.exitCode = faults.size > 0 ? 1 : 0;
