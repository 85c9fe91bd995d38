//! Spans, traces that cross messages, and metrics.
//!
//! Each test has a subscriber or a recorder for its own thread, which runs all its tasks.

mod measures;
mod spans;
mod traces;

use std::sync::{Arc, LazyLock};

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::DefaultGuard;
use tracing::{Dispatch, Subscriber};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry;

use crate::container::support::until;

fn subscribe(subscriber: impl Subscriber + Send + Sync) -> DefaultGuard {
    // While `tracing` knows of one subscriber, the first thread to reach a span decides for all
    // threads whether it is enabled.
    static OTHERS: LazyLock<[Dispatch; 2]> =
        LazyLock::new(|| [(); 2].map(|()| registry().with(LevelFilter::OFF).into()));
    LazyLock::force(&OTHERS);
    tracing::subscriber::set_default(subscriber)
}

/// The spans that OpenTelemetry has exported.
#[derive(Clone, Debug, Default)]
struct Exported(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Exported {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().extend(batch);
        Ok(())
    }
}

impl Exported {
    fn begin() -> (Self, DefaultGuard) {
        let exported = Self::default();
        let provider = SdkTracerProvider::builder().with_simple_exporter(exported.clone()).build();
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
        (exported, subscribe(registry().with(layer)))
    }

    /// Waits for that many of this name.
    async fn named<const N: usize>(&self, name: &str) -> [SpanData; N] {
        let found = || -> Vec<_> {
            self.0.lock().iter().filter(|span| span.name == name).cloned().collect()
        };
        until(|| found().len() >= N).await;
        found().try_into().unwrap()
    }
}

fn attribute(span: &SpanData, key: &str) -> Option<String> {
    span.attributes.iter().find(|one| one.key.as_str() == key).map(|one| one.value.to_string())
}
