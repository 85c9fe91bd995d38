//! Handlers, their life cycle, and the ways in which they fail.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use jms_core::internal::panic_text;
use jms_core::{Error, ErrorKind, ReceivedMessage, Result, async_trait};
use parking_lot::Mutex;

use super::Context;

/// A handler's failure. `?` converts any error.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// What a handler returns. An error has the message redelivered, unless it is a [`reject`] or a
/// [`snooze`].
///
/// A handler that is a named function has this as its return type. Inside it, `?` converts any
/// error, `anyhow`'s included.
///
/// ```
/// use jms_api::container::{Context, HandlerResult, reject};
///
/// async fn bill(teas: String, _: Context) -> HandlerResult {
///     if teas.parse::<u32>()? == 0 { Err(reject("the order is empty")) } else { Ok(()) }
/// }
/// # #[tokio::main] async fn main() -> jms_api::Result<()> {
/// # use jms_api::prelude::*;
/// # let builder = Container::builder(jms_api::factory("mem://").await?, Source::queue("orders")?);
/// let billing = builder.start_typed(bill).await?;
/// # billing.shutdown().await }
/// ```
pub type HandlerResult<T = ()> = Result<T, HandlerError>;

/// A handler with state of its own. Each worker has one, and calls it with one message at a time.
///
/// It outlives reconnections. One that panics is dropped without [`remove`](Self::remove), since
/// its state may be broken, and a new one is made.
///
/// ```
/// use jms_api::container::{Context, Handler, HandlerResult};
/// use jms_api::{ReceivedMessage, async_trait};
///
/// struct Tally(u64);
///
/// #[async_trait]
/// impl Handler for Tally {
///     async fn handle(&mut self, _: ReceivedMessage, context: Context) -> HandlerResult {
///         self.0 += context.decode::<u64>()?;
///         Ok(())
///     }
///
///     async fn remove(&mut self) {
///         println!("this worker counted {}", self.0);
///     }
/// }
/// ```
#[async_trait]
pub trait Handler: Send + 'static {
    /// Is called before the first message. An error fails the container's start; for a later
    /// replacement, it is tried again with backoff.
    async fn create(&mut self) -> HandlerResult {
        Ok(())
    }

    /// Handles one message.
    async fn handle(&mut self, message: ReceivedMessage, context: Context) -> HandlerResult;

    /// Is called after the last message, if `create` succeeded.
    async fn remove(&mut self) {}
}

pub(super) struct Closure<F>(pub(super) F);

#[async_trait]
impl<F, Fut> Handler for Closure<F>
where
    F: FnOnce(ReceivedMessage, Context) -> Fut + Clone + Send + 'static,
    Fut: Future<Output = HandlerResult> + Send,
{
    async fn handle(&mut self, message: ReceivedMessage, context: Context) -> HandlerResult {
        self.0.clone()(message, context).await
    }
}

/// The error for a message that no retry can help. The message is dead-lettered with `reason`, and
/// in a transaction what the handler sent is discarded.
pub fn reject(reason: impl Display) -> HandlerError {
    Box::new(Rejection(reason.to_string()))
}

#[derive(Debug)]
struct Rejection(String);

impl Display for Rejection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the message is rejected: {}", self.0)
    }
}

impl std::error::Error for Rejection {}

/// The error for a message that cannot be handled yet. It comes again once `wait` has passed, also
/// after a restart, and spends no attempt. In a transaction what the handler sent is discarded.
///
/// Other messages go on meanwhile, except those of its group.
///
/// ```
/// use std::time::Duration;
/// use jms_api::ReceivedMessage;
/// use jms_api::container::{Context, HandlerResult, snooze};
///
/// # async fn is_in_stock(_: &ReceivedMessage) -> bool { true }
/// async fn ship(order: ReceivedMessage, _: Context) -> HandlerResult {
///     if !is_in_stock(&order).await {
///         return Err(snooze(Duration::from_secs(600)));
///     }
///     Ok(())
/// }
/// ```
pub fn snooze(wait: Duration) -> HandlerError {
    Box::new(Snooze(wait))
}

#[derive(Debug)]
struct Snooze(Duration);

impl Display for Snooze {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the message is snoozed for {}", humantime::format_duration(self.0))
    }
}

impl std::error::Error for Snooze {}

fn find_in<T: std::error::Error + 'static>(error: &HandlerError) -> Option<&T> {
    let first: &(dyn std::error::Error + 'static) = &**error;
    std::iter::successors(Some(first), |cause| cause.source())
        .find_map(|cause| cause.downcast_ref())
}

/// The reason, if `error` is a rejection or wraps one.
pub(super) fn rejection_in(error: &HandlerError) -> Option<&str> {
    find_in(error).map(|Rejection(reason)| reason.as_str())
}

/// The wait, if `error` is a snooze or wraps one.
pub(super) fn snooze_in(error: &HandlerError) -> Option<Duration> {
    find_in(error).map(|Snooze(wait)| *wait)
}

/// Runs the application's code. `Err` has the text of its panic.
pub(super) async fn caught<T>(call: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(call).catch_unwind().await.map_err(|panic| panic_text(&*panic).to_owned())
}

type Make = dyn FnMut() -> Box<dyn Handler> + Send;

pub(super) struct Maker(Mutex<Box<Make>>);

impl Maker {
    pub(super) fn new(make: impl FnMut() -> Box<dyn Handler> + Send + 'static) -> Self {
        Self(Mutex::new(Box::new(make)))
    }

    /// A handler whose create hook has succeeded.
    pub(super) async fn create(&self) -> Result<Box<dyn Handler>> {
        let created = caught(async {
            let mut handler = (self.0.lock())();
            handler.create().await.map(|()| handler)
        });
        let failed = |how| Error::new(ErrorKind::Other, format!("creating a handler {how}"));
        match created.await {
            Ok(Ok(handler)) => Ok(handler),
            Ok(Err(cause)) => Err(failed(format!("failed: {cause}")).with_source(cause)),
            Err(panic) => Err(failed(format!("panicked: {panic}"))),
        }
    }
}
