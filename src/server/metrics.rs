//! Counts of requests, in Prometheus's text format. No label tells one org from another.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Mutex;
use std::time::Duration;

use axum::http::StatusCode;
use runcell_sdk::lock;

use crate::app::App;

const BUCKETS: [f64; 8] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0];

#[derive(Default)]
pub struct Metrics(Mutex<BTreeMap<(&'static str, u16), Series>>);

#[derive(Default)]
struct Series {
    count: u64,
    seconds: f64,
    within: [u64; BUCKETS.len()],
}

impl Metrics {
    pub fn record(&self, area: &'static str, status: StatusCode, took: Duration) {
        let mut all = lock(&self.0);
        let series = all.entry((area, status.as_u16())).or_default();
        series.count += 1;
        series.seconds += took.as_secs_f64();
        series
            .within
            .iter_mut()
            .zip(BUCKETS)
            .for_each(|(count, bound)| *count += u64::from(took.as_secs_f64() <= bound));
    }

    pub fn render(&self, app: &App) -> String {
        const NAME: &str = "runcell_http_request_duration_seconds";
        let mut out =
            format!("# HELP {NAME} Time until the head of a response.\n# TYPE {NAME} histogram\n");
        for (
            (area, status),
            Series {
                count,
                seconds,
                within,
            },
        ) in &*lock(&self.0)
        {
            let labels = format!("area=\"{area}\",status=\"{status}\"");
            for (bound, count) in BUCKETS
                .map(|bound| bound.to_string())
                .into_iter()
                .zip(within)
                .chain([("+Inf".to_owned(), count)])
            {
                let _ = writeln!(out, "{NAME}_bucket{{{labels},le=\"{bound}\"}} {count}");
            }
            let _ = writeln!(
                out,
                "{NAME}_sum{{{labels}}} {seconds}\n{NAME}_count{{{labels}}} {count}"
            );
        }
        let gauges = [
            (
                "runs_active",
                "Snippets that are running.",
                app.cells.running(),
            ),
            (
                "functions_active",
                "Hosted functions that are running.",
                app.function_cells.running(),
            ),
            (
                "runs_paused",
                "Runs that wait for a person.",
                app.config.approvals.paused_runs.get() - app.paused_runs.available_permits(),
            ),
        ];
        for (name, help, value) in gauges {
            let _ = writeln!(
                out,
                "# HELP runcell_{name} {help}\n# TYPE runcell_{name} gauge\nruncell_{name} {value}"
            );
        }
        out
    }
}
