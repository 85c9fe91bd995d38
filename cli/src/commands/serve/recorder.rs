//! The library's metrics, for the server's `/metrics`.

use std::time::Duration;

use jms_api::soap::ServerOptions;
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::failure::{Failure, Result};

/// Those that OpenTelemetry advises for messaging, and two more for a provider in this process.
const BUCKETS: [f64; 16] =
    [0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1., 2.5, 5., 7.5, 10.];
const UPKEEP: Duration = Duration::from_secs(1);

/// Sessions that are open already are not measured.
pub(super) fn install(options: ServerOptions) -> Result<ServerOptions> {
    let builder = PrometheusBuilder::new().set_buckets(&BUCKETS);
    let handle = (builder.and_then(PrometheusBuilder::install_recorder))
        .map_err(|error| Failure::failed(format!("metrics cannot be recorded: {error}")))?;
    let kept = handle.clone();
    // Samples pile up until they are sorted into buckets, whether or not anyone scrapes.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP).await;
            kept.run_upkeep();
        }
    });
    Ok(options.metrics(move || handle.render()))
}
