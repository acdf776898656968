//! Native code in a copy of a template can do no more than in any cell, and cannot fork.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use runcell_runtime::modules::{Modules, Program};
use runcell_runtime::{Cells, Encoding, Host, Job, Launch, Probe, Profile, Reply};

const TIME: Duration = Duration::from_secs(20);

struct OneFile;

impl Host for OneFile {
    async fn call(&self, _: Bytes) -> Reply {
        Reply::new(Encoding::Json, "null")
    }

    async fn members(&self, _: Vec<String>) -> Vec<String> {
        Vec::new()
    }

    fn modules(&self) -> Arc<dyn Modules> {
        Arc::new(Program {
            entry: "index.ts".to_owned(),
            files: [("index.ts".to_owned(), "export default () => {}".to_owned())].into(),
            ..Program::default()
        })
    }
}

async fn probe_copies() {
    let cells = Cells::new(Launch::Fork, 2, 1);
    let profile = Profile {
        memory_mb: 64,
        functions: true,
    };
    let setup = Bytes::from(r#"{"entry":"index.ts","env":{}}"#);
    let (loaded, template) = cells
        .template(profile, setup, TIME, &OneFile)
        .await
        .unwrap();
    let template = Arc::new(template.unwrap_or_else(|| panic!("{:?}", loaded.outcome)));
    for _ in 0..20 {
        let finished = cells
            .run_copy(&template, Job::Probe, TIME, &OneFile)
            .await
            .unwrap();
        let probe: Probe = serde_json::from_slice(&finished.outcome.unwrap().unwrap()).unwrap();
        assert_eq!(probe.allowed, [""; 0]);
        assert_eq!(probe.refused.len(), 7);
    }
}

fn main() {
    runcell_runtime::serve_if_cell();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.unwrap().block_on(probe_copies());
}
