// `node licences.mjs target/release` prints the licences of the crates and npm packages in that build.

import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { join } from "node:path";

function run(program, ...args) {
  return execFileSync(program, args, { encoding: "utf8", maxBuffer: Infinity }).trim();
}

function crates() {
  const platform = `--filter-platform=${run("rustc", "--print=host-tuple")}`;
  const metadata = run("cargo", "metadata", "--locked", "--format-version=1", platform);
  return JSON.parse(metadata)
    .packages.filter((crate) => crate.source)
    .map((crate) => ({ ...crate, folder: join(crate.manifest_path, "..") }));
}

/** A build script installs them in a folder whose name Cargo chooses. */
function npmPackages(target, folder) {
  const lock = fs.readFileSync(join(folder, "package-lock.json"), "utf8");
  const hasThisLock = (marker) => fs.existsSync(marker) && fs.readFileSync(marker, "utf8") === lock;
  const out = fs
    .readdirSync(join(target, "build"))
    .map((name) => join(target, "build", name, "out"))
    .find((folder) => hasThisLock(join(folder, "node_modules/.lock")));
  if (!out) throw new Error(`${target} is not a build of this checkout. Run make first.`);
  return Object.entries(JSON.parse(lock).packages)
    .filter(([path, entry]) => path && !entry.optional)
    .map(([path, entry]) => {
      const name = path.split("node_modules/").at(-1);
      return { ...entry, name, folder: join(out, path) };
    });
}

function section({ name, version, license, repository, folder }) {
  const texts = fs
    .readdirSync(folder, { withFileTypes: true })
    .filter((file) => file.isFile() && /^(licen[cs]e|copying|copyright|notice)/i.test(file.name))
    .map((file) => fs.readFileSync(join(folder, file.name), "utf8").trim());
  const heading = `== ${name} ${version} (${license ?? "as below"})`;
  return [heading, repository, ...texts].filter(Boolean).join("\n\n");
}

const DENO = `== deno_crypto, deno_fetch, deno_web and deno_webidl (MIT)

Copyright the Deno authors. runcell includes their JavaScript.`;

const libraries = [
  ...crates(),
  ...["runtime/js", "console"].flatMap((folder) => npmPackages(process.argv[2], folder)),
];
console.log([...libraries.map(section), DENO].join("\n\n\n"));
