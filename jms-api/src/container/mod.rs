//! A pool of handlers for a destination's messages: Rust's message-driven bean.
//!
//! A [`Container`] owns its connection, sessions and consumers. It commits what a handler sends
//! together with the message that it handled, redelivers that message after an error or a panic,
//! and connects again when the connection is lost.
//!
//! ```
//! use jms_api::container::reject;
//! use jms_api::prelude::*;
//!
//! #[derive(serde::Deserialize)]
//! struct Order {
//!     teas: u32,
//! }
//!
//! # #[tokio::main] async fn main() -> jms_api::Result<()> {
//! let factory = jms_api::factory("mem://").await?;
//! let invoices = Destination::queue("invoices")?;
//!
//! let billing = Container::builder(factory, Source::queue("orders")?)
//!     .concurrency(4)
//!     .start_typed(|order: Order, context| async move {
//!         if order.teas == 0 {
//!             return Err(reject("the order is empty")); // dead-lettered at once
//!         }
//!         context.send(&invoices, Message::text(format!("{} teas", order.teas))).await?;
//!         Ok(())
//!     })
//!     .await?;
//!
//! billing.shutdown().await
//! # }
//! ```

mod batch;
mod builder;
mod context;
mod handler;
mod recent;
#[cfg(feature = "postgres")]
mod sql;
mod supervisor;
mod worker;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use jms_core::{ConnectionFactory, Error, ErrorKind, Result, Source};
use tokio::task::JoinHandle;

pub use self::batch::BatchContext;
pub use self::builder::ContainerBuilder;
pub use self::context::Context;
pub use self::handler::{Handler, HandlerError, HandlerResult, reject, snooze};
use self::supervisor::Control;

/// A running pool of handlers.
///
/// Dropping it begins a [shutdown](Self::shutdown), and does not wait for that.
#[derive(Debug)]
#[must_use = "the container shuts down when it is dropped"]
pub struct Container {
    control: Arc<Control>,
    task: JoinHandle<Result<()>>,
    outcome: Option<Result<()>>,
}

impl Container {
    /// Begins a container for the messages of `source`, which carries the selector and the
    /// redelivery policy, if there are any.
    pub fn builder(
        factory: Arc<dyn ConnectionFactory>,
        source: impl Into<Source>,
    ) -> ContainerBuilder {
        ContainerBuilder::new(factory, source.into())
    }

    /// Whether it is attached to its source, and not waiting for a connection or shutting down.
    pub fn is_connected(&self) -> bool {
        self.control.is_connected.load(SeqCst)
    }

    /// Waits until the container has nothing left to do: it has handled and settled every message that
    /// has been sent, and its workers wait for more. It is meant for tests.
    ///
    /// Messages that are delayed or [snoozed](snooze) do not count. Those that wait for a retry or for
    /// a rate limit do. It fails with `IllegalState` if the container has ended.
    ///
    /// Cancel safety: it changes nothing.
    pub async fn idle(&self) -> Result<()> {
        let mut consumers = self.control.consumer.subscribe();
        let waiting = async {
            loop {
                let consumer = consumers.borrow_and_update().clone();
                if let Some(consumer) = consumer {
                    match consumer.idle().await {
                        Err(error) if error.kind() != ErrorKind::Unsupported => {}
                        outcome => return outcome,
                    }
                }
                // The connection is being restored, or replaced.
                let _ = tokio::time::timeout(Duration::from_secs(1), consumers.changed()).await;
            }
        };
        let ended = || Err(Error::new(ErrorKind::IllegalState, "the container has ended"));
        self.control.stop.run_until_cancelled(waiting).await.unwrap_or_else(ended)
    }

    /// Waits until the container gives up, and says why. It does so only when connecting again
    /// cannot help, as when its factory has been closed.
    ///
    /// Cancel safety: it changes nothing.
    pub async fn finished(&mut self) -> Result<()> {
        if let Some(outcome) = &self.outcome {
            return outcome.clone();
        }
        let outcome = (&mut self.task).await.unwrap_or_else(|error| {
            let description = format!("the container's task ended early: {error}");
            Err(Error::new(ErrorKind::IllegalState, description))
        });
        self.outcome.insert(outcome).clone()
    }

    /// Takes no more messages, lets running handlers finish and settles their messages, closes the
    /// connection, and calls the [remove hooks](Handler::remove). A handler that awaits this waits
    /// for itself.
    ///
    /// Cancel safety: the shutdown goes on.
    pub async fn shutdown(mut self) -> Result<()> {
        self.control.stop.cancel();
        self.finished().await
    }

    /// As [`shutdown`](Self::shutdown), but cancels the handlers that still run after `limit`.
    /// Their messages are redelivered, and this fails with `DeadlineExceeded`. Closing and the
    /// remove hooks then get one more second.
    ///
    /// Cancel safety: the shutdown goes on, without its limit.
    pub async fn shutdown_within(mut self, limit: Duration) -> Result<()> {
        self.control.stop.cancel();
        if let Ok(outcome) = tokio::time::timeout(limit, self.finished()).await {
            return outcome;
        }
        self.control.time_is_up.cancel();
        let outcome = self.finished().await;
        match self.control.cancelled_calls.load(SeqCst) {
            0 => outcome,
            calls => Err(Error::new(
                ErrorKind::DeadlineExceeded,
                format!(
                    "the container did not drain within {}, so {calls} of its handlers were \
                     cancelled, and what they held is redelivered; allow more time",
                    humantime::format_duration(limit)
                ),
            )),
        }
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        self.control.stop.cancel();
    }
}
