//! Has `js/build.mjs` bundle the JavaScript that cells run.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=js");
    match Command::new("node").arg("js/build.mjs").status() {
        Ok(status) if status.success() => {}
        Ok(status) => println!("cargo::error=js/build.mjs failed ({status})"),
        Err(error) => println!("cargo::error=Building needs Node.js 20 and npm on PATH: {error}"),
    }
}
