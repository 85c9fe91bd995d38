//! Spans and metrics of the session layer, under OpenTelemetry's names for messaging.
//!
//! A hot path asks [`is_wanted`], and only then makes an [`Operation`].

#[cfg(feature = "metrics")]
mod meters;
#[cfg(not(feature = "metrics"))]
#[path = "no_meters.rs"]
mod meters;
mod operation;
#[cfg(feature = "opentelemetry")]
mod otel;
#[cfg(not(feature = "opentelemetry"))]
#[path = "no_otel.rs"]
mod otel;
mod trace_context;

use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};

pub(crate) use self::meters::SessionMeter;
pub(crate) use self::operation::{Failure, Kind, Operation, Subject};
use crate::ReceivedMessage;

/// False if nothing would see an operation. It reads two words, and calls nothing.
#[inline]
pub(crate) fn is_wanted(meter: &SessionMeter) -> bool {
    meter.is_live()
        || (STATIC_MAX_LEVEL >= LevelFilter::INFO && LevelFilter::current() >= LevelFilter::INFO)
}

impl ReceivedMessage {
    /// Runs `work` in a `process` span that continues the trace of this message's sender, as a
    /// listener's call is run. What `work` sends carries the trace on.
    ///
    /// ```
    /// # use jms_api::*;
    /// # async fn example(order: Delivery, invoices: &dyn Producer) -> Result<Receipt> {
    /// order.traced(async { invoices.send(Message::text(order.text()?)).await }).await
    /// # }
    /// ```
    ///
    /// Cancel safety: as `work`.
    pub fn traced<T, E, F>(&self, work: F) -> impl Future<Output = Result<T, E>> + use<T, E, F>
    where
        E: std::fmt::Display + 'static,
        F: Future<Output = Result<T, E>>,
    {
        let subject = Subject { is_metered: cfg!(feature = "metrics"), ..Subject::default() };
        let operation = Operation::processing(self, subject);
        async move {
            let Some(operation) = operation else { return work.await };
            let outcome = operation.around(work).await;
            operation.end(outcome.as_ref().err().map(Failure::of_any));
            outcome
        }
    }
}
