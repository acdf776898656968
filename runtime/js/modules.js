// Loads the user's modules and packages, both ESM and CommonJS. The server finds their files.

import { builtin } from "./builtins.js";
import { coded } from "./errors.js";
import { ops } from "./native.js";
import process from "./node/process.js";

/**
 * @typedef {object} Unit A file, or a built-in module.
 * @property {string} name
 * @property {Compiled} compiled
 * @property {Record<string, any>} [module] Set once a CommonJS module has started to run.
 * @property {"linking" | "linked"} [state] Of an ES module.
 * @property {Map<boolean, number>} facades Handles of the ES modules that stand for a CommonJS one.
 */

/** @type {Map<string, Unit>} */
const units = new Map();
/** By the JSON of each import, since asking takes a round trip. @type {Map<string, Resolved>} */
const resolutions = new Map();

/** The code of every module so far. */
export const sources = () => units.values().map((unit) => unit.compiled.code ?? "");

/** @template T @param {{ Ok: T } | { Err: any }} result */
function unwrap(result, fields = {}) {
  if ("Ok" in result) return result.Ok;
  // Other code may have run already, which a syntax error would deny.
  const code = result.Err.code.replace("RUN_SYNTAX_ERROR", "RUN_EXCEPTION");
  throw Object.assign(coded({ ...result.Err, code }), fields);
}

/** @param {string} name @param {() => Compiled} compile */
function unitOf(name, compile) {
  let unit = units.get(name);
  if (!unit) units.set(name, (unit = { name, compiled: compile(), facades: new Map() }));
  return unit;
}

/** @param {string} name @param {() => unknown} make */
const madeUnit = (name, make) => unitOf(name, () => ({ make }));

/** Stands for a module that needs a machine. A package may import one, and fails if it uses it.
 * @param {string} message @param {string[]} names */
function absent(message, names) {
  function fail() {
    throw new Error(message);
  }
  const members = Object.fromEntries(names.map((name) => [name, fail]));
  /** @type {ProxyHandler<any>} */
  const anything = {
    get(target, key) {
      if (key === Symbol.toPrimitive) return fail;
      const isProbe = typeof key === "symbol" || key === "__esModule" || key === "then";
      return key === "prototype" || isProbe ? target[key] : member;
    },
  };
  const member = new Proxy(fail, anything);
  return new Proxy(members, anything);
}

/** @param {string} specifier @param {string} importer @param {"import" | "require"} kind */
function find(specifier, importer, kind) {
  const request = { specifier: String(specifier), importer, kind };
  const key = JSON.stringify(request);
  // Packages look for this code when they try an optional dependency.
  const resolved =
    resolutions.get(key) ?? unwrap(ops.op_resolve(request), { code: "MODULE_NOT_FOUND" });
  resolutions.set(key, resolved);
  if (resolved === "empty") return madeUnit("empty:", () => ({}));
  if ("builtin" in resolved)
    return madeUnit(`node:${resolved.builtin}`, () => builtin(resolved.builtin));
  if ("file" in resolved) return unitOf(resolved.file, () => unwrap(ops.op_compile(resolved.file)));
  const code = units.get(importer)?.compiled.code ?? "";
  const names = kind === "import" ? ops.op_imported_names(code, request.specifier) : [];
  return madeUnit(key, () => absent(resolved.absent, names));
}

/** @param {string} importer A module's name, or its `import.meta.url`. */
export function createRequire(importer) {
  const name = String(importer).replace(/^(file:\/\/)?\//, "");
  return Object.assign((/** @type {string} */ specifier) => load(specifier, name), { cache: {} });
}

/** Runs a module that is not ESM, unless it has started already. @param {Unit} unit @returns {any} */
function exportsOf(unit) {
  if (unit.module) return unit.module.exports;
  const { make, run, code = "" } = unit.compiled;
  const require = createRequire(unit.name);
  const filename = `/${unit.name}`;
  const module = (unit.module = { id: filename, filename, exports: {}, require });
  try {
    const dirname = filename.replace(/\/[^/]*$/, "") || "/";
    if (run) run.call(module.exports, module.exports, require, module, filename, dirname, process);
    else module.exports = make ? make() : JSON.parse(code);
  } catch (error) {
    unit.module = undefined;
    throw error;
  }
  return module.exports;
}

/** @param {any} exports @param {string} name */
function fieldOf(exports, name) {
  try {
    return exports[name];
  } catch {
    // It is a getter that loads something optional.
    return undefined;
  }
}

/**
 * An ES module with the exports of another kind. Its names are known only once it has run, so it
 * runs before the ES modules around it.
 * @param {Unit} unit
 * @param {boolean} isForNode Node.js ignores `__esModule`, and bundlers do so only for its modules.
 */
function facadeOf(unit, isForNode) {
  let handle = unit.facades.get(isForNode);
  if (handle !== undefined) return handle;
  const exports = exportsOf(unit);
  const fields = Object(exports) === exports && !Array.isArray(exports) ? Object.keys(exports) : [];
  const names = fields.filter((name) => name !== "default");
  const isTranspiled = !isForNode && exports?.__esModule && fields.includes("default");
  const values = names.map((name) => fieldOf(exports, name));
  handle = ops.op_facade(
    ["default", ...names],
    [isTranspiled ? exports.default : exports, ...values],
  );
  unit.facades.set(isForNode, handle);
  return handle;
}

/** Compiles all that `unit` imports, and returns its handle.
 * @param {Unit} unit @param {boolean} isForNode @param {typeof facadeOf} facade @returns {number} */
function link(unit, isForNode, facade) {
  const { handle, specifiers = [], isDeclared = false } = unit.compiled;
  if (handle === undefined) return facade(unit, isForNode);
  if (unit.state) return handle;
  unit.state = "linking";
  try {
    for (const specifier of specifiers) {
      ops.op_link(
        handle,
        specifier,
        link(find(specifier, unit.name, "import"), isDeclared, facade),
      );
    }
  } catch (error) {
    unit.state = undefined;
    throw error;
  }
  unit.state = "linked";
  return handle;
}

/** @param {Unit} unit @param {boolean} isForNode */
function instantiate(unit, isForNode) {
  if (unit.state === "linking") throw new Error(`${unit.name} is required in a cycle of imports.`);
  const handle = link(unit, isForNode, facadeOf);
  const namespace = unwrap(ops.op_instantiate(handle));
  return { handle, namespace };
}

/** `require`. @param {string} specifier @param {string} importer @returns {any} */
export function load(specifier, importer) {
  const unit = find(specifier, importer, "require");
  if (unit.compiled.handle === undefined) return exportsOf(unit);
  const { handle, namespace } = instantiate(unit, true);
  ops.op_evaluate_now(handle);
  return "module.exports" in namespace ? namespace["module.exports"] : namespace;
}

/** `import()`. @param {string} specifier @param {string} importer */
export async function importModule(specifier, importer) {
  // The importer must have finished running, since the module may import it in turn.
  await undefined;
  const isForNode = units.get(importer)?.compiled.isDeclared ?? false;
  const { handle, namespace } = instantiate(find(specifier, importer, "import"), isForNode);
  await ops.op_evaluate(handle);
  return namespace;
}

/** An `import` declaration in a snippet. @param {string} specifier @param {string[]} names */
export async function importNames(specifier, names) {
  const namespace = await importModule(specifier, "").catch((error) => {
    const isMissing = error?.code === "MODULE_NOT_FOUND";
    throw isMissing ? coded({ code: "RUN_SYNTAX_ERROR", message: error.message }) : error;
  });
  const missing = names.find((name) => !(name in namespace));
  if (missing === undefined) return namespace;
  const known = Object.keys(namespace).slice(0, 100).join(", ");
  throw coded({
    code: "RUN_SYNTAX_ERROR",
    message: `${specifier} has no export \`${missing}\`. It has: ${known}.`,
  });
}

/** Fails if a program could not be linked, without running any of it. Returns the names of its
 * exports, unless only running CommonJS would tell. @param {string} entry */
export function check(entry) {
  let isKnown = true;
  const handle = link(find(entry, "", "import"), false, (unit, isForNode) => {
    isKnown &&= !unit.compiled.run;
    return unit.compiled.run ? 0 : facadeOf(unit, isForNode);
  });
  return isKnown ? Reflect.ownKeys(unwrap(ops.op_instantiate(handle))) : undefined;
}
