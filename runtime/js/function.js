// Turns the runtime into one for hosted functions: more globals, and the jobs that they need.

import "./main.js";
import { builtin } from "./builtins.js";
import { coded } from "./errors.js";
import { fetch } from "./function/fetch.js";
import { loadHelpers } from "./function/run402.js";
import { answer, sendWhole } from "./function/serve.js";
import { defineGlobals, unloaded } from "./globals.js";
import { check, importModule, sources } from "./modules.js";
import { ops } from "./native.js";
import process from "./node/process.js";
import { mayHoldPool, reseed } from "./random.js";
import { start, turn } from "./run.js";
import { r, settle } from "./sdk.js";
import { holdTimers } from "./timers.js";

/** As `Setup` in the platform. @typedef {{ entry: string, env: Record<string, string>, has_helpers: boolean }} Setup */

const { parse } = JSON;
const globals = /** @type {any} */ (globalThis);

/** The exports of the entry module. @type {any} */
let loaded;

/** @param {Setup} setup */
async function load({ entry, env, has_helpers }) {
  Object.assign(process.env, env);
  if (has_helpers) await loadHelpers();
  loaded = await importModule(`./${entry}`, "");
}

/** Loads each part of the library that the code names, so that no request has to. */
function loadWhatIsNamed() {
  for (const code of sources()) {
    for (const name of unloaded) if (code.includes(name)) void globals[name];
    for (const [, name] of code.matchAll(/\bnode:(assert|crypto|stream|util|zlib)\b/g))
      builtin(name);
  }
}

let rehearsals = 0;

/** Routers and validators build code and patterns at their first use, which takes V8's compilers. */
function rehearseFramework() {
  const name = `field_${++rehearsals}`;
  const check = `const { ${name} = [] } = input, issues = []; class Issue { #at = 0; get at() { return this.#at } }
    for (const key of Object.keys(input)) if (typeof input[key] !== "string") issues.push({ ...new Issue(), key });
    return Object.defineProperty({ ${name}, issues: issues.concat(${name}.map((one) => \`\${one}\`)) }, "ok", { value: true })`;
  new Function("input", check)({ [name]: [1] });
  const route = new RegExp(`^/(?:${name}$()|([^/]+)/.*$())`);
  for (const path of ["/a/b", "/a/c"])
    path.match(route)?.[1].replace(/\W|\d+/g, decodeURIComponent);
}

/** Takes the paths of a usual request. @param {any} request */
async function rehearsed(request) {
  rehearseFramework();
  const id = new globals.URL(request.url).searchParams.get("id");
  const rows = await r.sql("select 1", [id, await request.json(), request.headers.get("host")]);
  new globals.Response("", { status: 200, headers: new globals.Headers({ vary: "cookie" }) });
  return globals.Response.json({ rows }, { headers: { "cache-control": "no-store" } });
}

/** As `Task` in src/cell/engine.rs. @type {Record<string, (job: any, body: Uint8Array) => void>} */
const TASKS = {
  request({ setup, request }, body) {
    reseed();
    start(async () => {
      if (!loaded) await load(setup);
      return answer(loaded.default, request, body);
    }, sendWhole);
  },

  /** Its value says whether requests may start from copies of this state. */
  load(setup) {
    start(async () => {
      ops.op_compile_eagerly();
      await load(setup);
      loadWhatIsNamed();
      return !mayHoldPool();
    });
  },

  check(entry) {
    start(async () => {
      if (check(`./${entry}`)?.includes("default") !== false) return;
      const message = `${entry} needs a default export that takes a Request and returns a Response.`;
      throw coded({ code: "RUN_SYNTAX_ERROR", message });
    });
  },

  rehearsal(request, body) {
    start(() => answer(rehearsed, request, body), sendWhole);
  },
};

/** @param {string} task @param {string} job @param {Uint8Array} body */
function begin(task, job, body) {
  // A timer that the function's modules have set belongs to the real request.
  holdTimers(task === "rehearsal");
  TASKS[task](parse(job), body);
}

defineGlobals({ fetch, process });
ops.op_register(begin, turn, settle);
