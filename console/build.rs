//! Bundles `ui/` into one script and one style sheet.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Outcome = Result<(), Box<dyn Error>>;

fn run(command: &mut Command) -> Outcome {
    let status = command.status();
    let status =
        status.map_err(|error| format!("building needs Node.js 20 and npm on PATH: {error}"))?;
    status
        .success()
        .then_some(())
        .ok_or_else(|| format!("{command:?} failed").into())
}

fn install(out: &Path) -> Outcome {
    let lock = fs::read("package-lock.json")?;
    let installed = out.join("node_modules/.lock");
    if fs::read(&installed).is_ok_and(|earlier| earlier == lock) {
        return Ok(());
    }
    for name in ["package.json", "package-lock.json"] {
        fs::copy(name, out.join(name))?;
    }
    let flags = [
        "--ignore-scripts",
        "--no-audit",
        "--no-fund",
        "--loglevel=error",
    ];
    run(Command::new("npm").arg("ci").args(flags).current_dir(out))?;
    Ok(fs::write(installed, lock)?)
}

fn main() -> Outcome {
    println!("cargo::rerun-if-changed=ui");
    println!("cargo::rerun-if-changed=package-lock.json");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    install(&out)?;
    let mut esbuild = Command::new(out.join("node_modules/.bin/esbuild"));
    esbuild.arg(env::current_dir()?.join("ui/main.tsx"));
    esbuild.args([
        "--bundle",
        "--minify",
        "--format=esm",
        "--log-level=error",
        "--outdir=.",
    ]);
    // An alias is looked up from the working folder, where the packages are.
    esbuild.args(["preact", "sugar-high"].map(|name| format!("--alias:{name}={name}")));
    run(esbuild.current_dir(out))
}
