//! Handlers, their life cycle, and the ways in which they fail.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use jms_core::{Body, Error, ErrorKind, ObjectBody, ReceivedMessage, Result, async_trait};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::Context;

/// A handler's failure. `?` converts any error.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// What a handler returns. An error has the message redelivered, unless it is a [`reject`].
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

/// The reason, if `error` is a rejection or wraps one.
pub(super) fn rejection_in(error: &HandlerError) -> Option<&str> {
    let first: &(dyn std::error::Error + 'static) = &**error;
    std::iter::successors(Some(first), |cause| cause.source())
        .find_map(|cause| cause.downcast_ref::<Rejection>())
        .map(|Rejection(reason)| reason.as_str())
}

/// Reads an object body, or JSON in a text or bytes body.
pub(crate) fn decode<T: DeserializeOwned>(body: &Body) -> Result<T> {
    let from_json = |json: &[u8]| {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        serde_json::from_slice(json).map_err(|error| error.to_string())
    };
    let decoded = match body {
        Body::Object(object) => ObjectBody::decode(object).map_err(|error| error.to_string()),
        Body::Text(Some(text)) => from_json(text.as_bytes()),
        Body::Bytes(bytes) => from_json(bytes),
        _ => Err("it holds neither an object nor JSON".to_owned()),
    };
    decoded.map_err(|cause| {
        let (kind, wanted) = (body.kind_name(), std::any::type_name::<T>());
        let description = format!("the {kind} body cannot be decoded as {wanted}: {cause}");
        Error::new(ErrorKind::MessageFormat, description)
    })
}

/// Runs the application's code. `Err` has the text of its panic.
pub(super) async fn caught<T>(call: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(call).catch_unwind().await.map_err(|panic| {
        let owned = panic.downcast_ref::<String>().map(String::as_str);
        owned.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message").to_owned()
    })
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
