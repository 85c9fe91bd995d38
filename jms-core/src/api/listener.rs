//! Listeners.

use async_trait::async_trait;

use crate::{Delivery, ListenerContext};

/// What a listener returns. `?` converts any error.
pub type ListenerResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// Is called with each of a consumer's messages. The listeners of one session take turns.
///
/// | Mode | After `Ok` | After `Err` or a panic |
/// |---|---|---|
/// | `Auto`, `DupsOk` | acknowledged | redelivered |
/// | `Transacted` | committed | rolled back |
/// | `Client` | held until [`ListenerContext::acknowledge`] | held until [`ListenerContext::recover`] |
/// | `Individual` | as the [`Delivery`] was settled | as the [`Delivery`] was settled |
///
/// The listener lives on after a failure, which is logged and published as a
/// [`ConnectionEvent`](crate::ConnectionEvent). In the first two rows, a failure of the
/// [last attempt](crate::ReceivedMessage::is_last_attempt) is also named in the dead letter.
#[async_trait]
#[diagnostic::on_unimplemented(note = "for a closure, call `listen` instead of `listen_with`")]
pub trait MessageListener: Send {
    /// Handles one message.
    async fn on_message(&mut self, delivery: Delivery, context: ListenerContext) -> ListenerResult;
}

pub(super) struct Closure<F>(pub(super) F);

#[async_trait]
impl<F, Fut> MessageListener for Closure<F>
where
    F: FnOnce(Delivery, ListenerContext) -> Fut + Clone + Send,
    Fut: Future<Output = ListenerResult> + Send,
{
    async fn on_message(&mut self, delivery: Delivery, context: ListenerContext) -> ListenerResult {
        self.0.clone()(delivery, context).await
    }
}

/// Settings of a listener.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct ListenOptions {
    pub(crate) manual_commit: bool,
}

impl ListenOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Leaves [`ListenerContext::commit`] and [`ListenerContext::rollback`] to the listener, as Java does. The
    /// message of a call that failed then stays in the transaction, and a commit consumes it.
    pub fn manual_commit(mut self) -> Self {
        self.manual_commit = true;
        self
    }
}
