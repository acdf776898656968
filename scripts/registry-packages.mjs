// `node registry-packages.mjs TREE FOLDER` packs an installed tree for npm and for pip, into FOLDER.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";

const PLATFORMS = ["darwin-arm64", "darwin-x64", "linux-arm64", "linux-x64"];
/** The oldest that V8 runs on. */
const MACOS = "12_0";

const [tree, out] = process.argv.slice(2).map((path) => resolve(path));
const root = join(import.meta.dirname, "..");
const run = (program, args, cwd) => execFileSync(program, args, { cwd, encoding: "utf8" }).trim();
const server = JSON.parse(fs.readFileSync(join(root, "server.json"), "utf8"));
const { version, description } = server;
const program = join(tree, "bin/runcell");
assert.equal(run(program, ["--version"]), `runcell ${version}`, "server.json has another version");
for (const listed of server.packages) assert.equal(listed.version, version);

const DOCUMENTS = {
  LICENSE: join(root, "LICENSE"),
  "THIRD-PARTY.txt": join(tree, "share/doc/runcell/THIRD-PARTY.txt"),
};

function filesIn(folder) {
  const paths = fs.readdirSync(folder, { recursive: true }).sort();
  return paths.filter((path) => fs.statSync(join(folder, path)).isFile());
}

/** Runs `pack` on a new folder that has `copies` of files and folders. Neither format has links. */
function staged(copies, pack) {
  const stage = fs.mkdtempSync(join(tmpdir(), "runcell-"));
  for (const [to, from] of Object.entries(copies)) {
    for (const path of fs.statSync(from).isFile() ? [""] : filesIn(from)) {
      fs.mkdirSync(dirname(join(stage, to, path)), { recursive: true });
      fs.copyFileSync(join(from, path), join(stage, to, path));
    }
  }
  pack(stage);
  fs.rmSync(stage, { recursive: true });
}

function forNpm(manifest, copies) {
  staged(copies, (stage) => {
    const whole = { version, description, license: "MIT", ...manifest };
    fs.writeFileSync(join(stage, "package.json"), JSON.stringify(whole, null, 2));
    run("npm", ["pack", "--silent", "--pack-destination", out], stage);
  });
}

/** It names the newest glibc that the program has a symbol of. */
function wheelPlatform() {
  if (process.platform === "darwin") return `macosx_${MACOS}_${run("uname", ["-m"])}`;
  const needs = run("objdump", ["-p", program]).matchAll(/GLIBC_2\.(\d+)/g);
  const glibc = Math.max(...[...needs].map(([, minor]) => Number(minor)));
  return `manylinux_2_${glibc}_${run("uname", ["-m"])}`;
}

/** pip puts the program itself in `bin`, beside the `lib` that it looks in. */
function forPip() {
  const [data, info] = ["data", "dist-info"].map((ending) => `runcell-${version}.${ending}`);
  const tag = `py3-none-${wheelPlatform()}`;
  const licences = Object.entries(DOCUMENTS).map(([name, path]) => [
    `${info}/licenses/${name}`,
    path,
  ]);
  const copies = {
    [`${data}/scripts/runcell`]: program,
    [`${data}/data/lib`]: join(tree, "lib"),
    ...Object.fromEntries(licences),
  };
  staged(copies, (stage) => {
    const write = (name, lines) =>
      fs.writeFileSync(join(stage, info, name), `${lines.join("\n")}\n`);
    write("WHEEL", [
      "Wheel-Version: 1.0",
      "Generator: runcell",
      "Root-Is-Purelib: false",
      `Tag: ${tag}`,
    ]);
    write("METADATA", [
      "Metadata-Version: 2.4",
      "Name: runcell",
      `Version: ${version}`,
      `Summary: ${description}`,
      "License-Expression: MIT",
      "Description-Content-Type: text/markdown",
      "",
      fs.readFileSync(join(root, "README.md"), "utf8"),
      // The MCP registry looks for this, to see who owns the package.
      `<!-- mcp-name: ${server.name} -->`,
    ]);
    const recorded = filesIn(stage).map((path) => {
      const bytes = fs.readFileSync(join(stage, path));
      return `${path},sha256=${createHash("sha256").update(bytes).digest("base64url")},${bytes.length}`;
    });
    write("RECORD", [...recorded, `${info}/RECORD,,`]);
    const wheel = join(out, `runcell-${version}-${tag}.whl`);
    run("python3", ["-m", "zipfile", "-c", wheel, data, info], stage);
  });
}

forNpm(
  {
    name: "runcell",
    mcpName: server.name,
    bin: { runcell: "bin/runcell" },
    os: ["darwin", "linux"],
    optionalDependencies: Object.fromEntries(PLATFORMS.map((name) => [`runcell-${name}`, version])),
  },
  {
    "bin/runcell": join(root, "packaging/npm-launcher"),
    "README.md": join(root, "README.md"),
    LICENSE: DOCUMENTS.LICENSE,
  },
);
forNpm(
  {
    name: `runcell-${process.platform}-${process.arch}`,
    os: [process.platform],
    cpu: [process.arch],
    ...(process.platform === "linux" && { libc: ["glibc"] }),
    preferUnplugged: true,
  },
  { bin: join(tree, "bin"), lib: join(tree, "lib"), ...DOCUMENTS },
);
forPip();
