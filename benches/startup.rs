//! What each way of getting a sandbox costs, and what a transpile and a call cost. Prints medians.

use std::io::Write;
use std::time::{Duration, Instant};

use deno_core::{JsRuntime, JsRuntimeForSnapshot, RuntimeOptions};
use runcell_runtime::{Cells, Encoding, Host, Job, Launch, Profile, Reply, compile};

const PROFILE: Profile = Profile {
    memory_mb: 64,
    functions: false,
};
const SAMPLES: usize = 100;

struct Echo;

impl Host for Echo {
    async fn call(&self, _: bytes::Bytes) -> Reply {
        Reply::new(Encoding::Json, "1")
    }

    async fn members(&self, _: Vec<String>) -> Vec<String> {
        Vec::new()
    }
}

/// Each sample may do `count` of the thing. The pause between samples is when spare cells are made.
async fn measure(name: &str, count: u32, mut work: impl AsyncFnMut()) {
    let mut times = Vec::new();
    for _ in 0..SAMPLES {
        tokio::time::sleep(Duration::from_millis(20)).await;
        let began = Instant::now();
        work().await;
        times.push(began.elapsed() / count);
    }
    times.sort();
    println!(
        "{name:<32}{:>9.3} ms",
        times[SAMPLES / 2].as_secs_f64() * 1000.0
    );
}

async fn run(cells: &Cells, code: &str) {
    let finished = cells
        .run(PROFILE, Job::snippet(code), Duration::from_secs(10), &Echo)
        .await;
    finished.outcome.expect("the snippet runs");
}

fn main() -> std::io::Result<()> {
    runcell_runtime::serve_if_cell();
    // One process cannot both make a snapshot and use one.
    if std::env::args().any(|argument| argument == "--snapshot") {
        return std::io::stdout()
            .write_all(&JsRuntimeForSnapshot::new(RuntimeOptions::default()).snapshot());
    }
    let snapshot = &*std::process::Command::new(std::env::current_exe()?)
        .arg("--snapshot")
        .output()?
        .stdout
        .leak();

    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            for (name, launch, spares) in [
                ("spawned cell", Launch::Spawn, 0),
                ("forked cell", Launch::Fork, 0),
                ("pre-forked cell", Launch::Fork, 2),
            ] {
                let cells = Cells::new(launch, 1, spares);
                measure(name, 1, async || run(&cells, "1").await).await;
            }
            for (name, startup_snapshot) in [
                ("isolate, no snapshot", None),
                ("isolate from a snapshot", Some(snapshot)),
            ] {
                measure(name, 1, async || {
                    let mut runtime = JsRuntime::new(RuntimeOptions {
                        startup_snapshot,
                        ..Default::default()
                    });
                    runtime
                        .execute_script("bench", "1")
                        .expect("the script runs");
                })
                .await;
            }
            let line =
                "{ const ids: number[] = (await r.a.list()).map((x: { id: number }) => x.id); }\n";
            for (name, source) in [
                ("transpile one line", line.to_owned()),
                ("transpile 64 KB", line.repeat(800)),
            ] {
                measure(name, 1, async || assert!(compile::snippet(&source).is_ok())).await;
            }
            let cells = Cells::new(Launch::Fork, 1, 2);
            measure("one call and its reply", 1000, async || {
                run(&cells, "for (let i = 0; i < 1000; i++) await r.a()").await
            })
            .await;
        });
    Ok(())
}
