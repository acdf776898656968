//! `/metrics`, in Prometheus's text format. No label tells one org from another.

use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use runcell_sdk::Failure;

use super::{Answer, Shared};

const BUCKETS: [f64; 8] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0];

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Labels {
    area: &'static str,
    status: u16,
}

pub struct Metrics(Family<Labels, Histogram>);

impl Default for Metrics {
    fn default() -> Self {
        Self(Family::new_with_constructor(|| Histogram::new(BUCKETS)))
    }
}

impl Metrics {
    pub fn record(&self, area: &'static str, status: StatusCode, took: Duration) {
        let labels = Labels {
            area,
            status: status.as_u16(),
        };
        self.0.get_or_create(&labels).observe(took.as_secs_f64());
    }
}

pub async fn answer(State(server): Shared) -> Answer {
    let mut registry = Registry::with_prefix("runcell");
    registry.register(
        "http_request_duration_seconds",
        "Time until the head of a response",
        server.metrics.0.clone(),
    );
    let gauges = [
        (
            "runs_active",
            "Snippets that are running",
            server.agent.runner.cells.running(),
        ),
        (
            "functions_active",
            "Hosted functions that are running",
            server.platform.sandbox().cells.running(),
        ),
        (
            "runs_paused",
            "Runs that wait for a person",
            server.agent.paused_runs.count(),
        ),
    ];
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    let mut body = String::new();
    text::encode(&mut body, &registry).map_err(Failure::internal)?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], body).into_response())
}
