// Bundles this folder with its libraries, as modules that a cell loads at their first use.
// Cargo runs it, and src/cell/library.rs includes the table that it writes.

import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { createRequire } from "node:module";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { patched } from "./patches.mjs";

/** Deno's web APIs, at the versions that go with deno_core. Only their JavaScript is used here. */
const CRATES = {
  deno_crypto: "0.254.0",
  deno_fetch: "0.264.0",
  deno_web: "0.271.0",
  deno_webidl: "0.240.0",
};

/** The modules that are a library's own, with nothing of ours around them. */
const UNWRAPPED = {
  "web/base64": "ext:deno_web/05_base64.js",
  "web/compression": "ext:deno_web/14_compression.js",
  "web/crypto": "ext:deno_crypto/00_crypto.js",
  "web/encoding": "ext:deno_web/08_text_encoding.js",
  "web/exception": "ext:deno_web/01_dom_exception.js",

  "web/streams": "ext:deno_web/06_streams.js",
  "web/url": "ext:deno_web/00_url.js",
  "web/url-pattern": "ext:deno_web/01_urlpattern.js",
  "node/querystring": "unenv/node/querystring",
  "node/url": "unenv/node/url",
};

/** Imports in the libraries that lead to files of ours. */
const REDIRECTS = [
  [/^ext:core\/mod\.js$/, "deno/core.js"],
  [
    /\/(01_console|02_timers|12_location|22_http_client)\.js$|^ext:deno_node/,
    "deno/surroundings.js",
  ],
  [/^process\/?$/, "node/shared/process.cjs"],
  [/^node:(async_hooks|path)$/, "node/$1.js"],
  [/^runcell:(.*)/, "$1"],
];

/** Where each of Deno's files finds its native functions, if not in deno/ops.js. */
const OPS = {
  "00_crypto.js": "deno/crypto.js",
  "09_file.js": "deno/blob.js",
  "14_compression.js": "deno/compression.js",
};

const here = dirname(fileURLToPath(import.meta.url));
const out = process.env.OUT_DIR;

function run(program, ...args) {
  execFileSync(program, args, { cwd: out, stdio: ["ignore", "ignore", "inherit"] });
}

function installPackages() {
  const lock = fs.readFileSync(join(here, "package-lock.json"), "utf8");
  const installed = join(out, "node_modules/.lock");
  if (fs.existsSync(installed) && fs.readFileSync(installed, "utf8") === lock) return;
  for (const name of ["package.json", "package-lock.json"]) {
    fs.copyFileSync(join(here, name), join(out, name));
  }
  run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error");
  fs.writeFileSync(installed, lock);
}

/** As dependencies, these would bring an HTTP stack and pin our TLS. `cargo info` only unpacks one. */
function crateFolder(name) {
  const registries = join(process.env.CARGO_HOME ?? join(homedir(), ".cargo"), "registry/src");
  const find = () =>
    fs
      .readdirSync(registries)
      .map((registry) => join(registries, registry, `${name}-${CRATES[name]}`))
      .find((folder) => fs.existsSync(join(folder, ".cargo-ok")));
  if (!find()) run(process.env.CARGO, "info", "--quiet", `${name}@${CRATES[name]}`);
  return find();
}

function locate({ path, importer }) {
  if (path === "ext:core/ops")
    return { path: join(here, OPS[basename(importer)] ?? "deno/ops.js") };
  for (const [pattern, file] of REDIRECTS) {
    const match = pattern.exec(path);
    if (match) return { path: join(here, file.replace("$1", match[1])) };
  }
  const [, crate, file] = /^ext:(\w+)\/(.*)/.exec(path) ?? [];
  return crate && { path: join(crateFolder(crate), file) };
}

function setup(build) {
  build.onResolve({ filter: /./ }, locate);
  // From this folder, a package would be looked for among those of the tests.
  build.onResolve({ filter: /^\w/ }, ({ path, kind, resolveDir }) =>
    resolveDir.startsWith(here) ? build.resolve(path, { kind, resolveDir: out }) : undefined,
  );
  build.onLoad({ filter: /\.m?js$/ }, ({ path }) => ({
    contents: patched(path, fs.readFileSync(path, "utf8")),
  }));
}

function entryPoints() {
  const inFolders = ["node", "web"].flatMap((folder) =>
    fs.readdirSync(join(here, folder)).map((file) => `${folder}/${file}`),
  );
  const own = ["main.js", "function.js", "modules.js", ...inFolders]
    .filter((file) => file.endsWith(".js"))
    .map((file) => [file.slice(0, -".js".length), join(here, file)]);
  return { ...Object.fromEntries(own), ...UNWRAPPED };
}

installPackages();
const esbuild = createRequire(join(out, "package.json"))("esbuild");
const outdir = join(out, "library");
fs.rmSync(outdir, { recursive: true, force: true });
await esbuild.build({
  entryPoints: entryPoints(),
  absWorkingDir: out,

  alias: { "node:querystring": "unenv/node/querystring", stream: "readable-stream" },
  plugins: [{ name: "runcell", setup }],
  inject: [join(here, "node/shared/process-global.js")],
  // Code that several modules share goes in modules of its own, so that each thing exists once.
  bundle: true,
  splitting: true,
  format: "esm",
  minifyWhitespace: true,
  minifySyntax: true,
  legalComments: "none",
  logLevel: "error",
  outdir,
});

const rows = fs
  .readdirSync(outdir, { recursive: true })
  .filter((file) => file.endsWith(".js"))
  .sort()
  .map((file) => `("${file}", include_str!("library/${file}")),\n`);
fs.writeFileSync(join(out, "library.rs"), `&[\n${rows.join("")}]\n`);
