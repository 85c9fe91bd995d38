//! Ctrl-C and SIGTERM, as a request to stop that commands can wait on.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use jms_api::Progress;
use tokio::sync::watch;

use crate::diagnostics;
use crate::failure::{Failure, Result, Status};

/// Signals this close together are one request: `timeout`, for one, sends two.
const ECHO: Duration = Duration::from_secs(1);
/// Enough for a provider that answers at all, so that a store is still closed in order.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Interrupt {
    requests: watch::Receiver<bool>,
    has_given_up: Arc<AtomicBool>,
}

impl Interrupt {
    /// Takes over the signals. A second request ends the process at once.
    pub(crate) fn watch() -> io::Result<Self> {
        let first = next_signal()?;
        let (sender, receiver) = watch::channel(false);
        tokio::spawn(async move {
            first.await;
            sender.send_replace(true);
            tokio::time::sleep(ECHO).await;
            if let Ok(second) = next_signal() {
                second.await;
                diagnostics::say("error: interrupted again; stopping without closing");
                std::process::exit(Status::Failed as i32);
            }
        });
        Ok(Self { requests: receiver, has_given_up: Arc::default() })
    }

    /// Ends once a stop has been asked for.
    pub(crate) async fn requested(&self) {
        // The sender ends only after it has asked, so an error means the same.
        let _ = self.requests.clone().wait_for(|requested| *requested).await;
    }

    /// Runs `work` to its end, and passes a request to stop on to it through `progress`.
    pub(crate) async fn relayed<T>(&self, progress: &Progress, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        tokio::select! {
            outcome = &mut work => return outcome,
            () = self.requested() => progress.stop(),
        }
        work.await
    }

    /// Runs a call to the provider during which the command holds no message, and gives up on it
    /// soon after a stop is asked for.
    pub(crate) async fn or_give_up<T>(&self, call: impl Future<Output = T>) -> Result<T> {
        let mut call = std::pin::pin!(call);
        if let Some(outcome) = self.unless_requested(&mut call).await {
            return Ok(outcome);
        }
        tokio::time::timeout(GRACE, call).await.map_err(|_| {
            self.has_given_up.store(true, Relaxed);
            Failure::interrupted()
        })
    }

    /// Waits for a close, though not for long if the provider has left a call unanswered.
    pub(crate) async fn closed(
        &self,
        close: impl Future<Output = jms_api::Result<()>>,
    ) -> jms_api::Result<()> {
        if self.has_given_up.load(Relaxed) {
            return tokio::time::timeout(GRACE, close).await.unwrap_or(Ok(()));
        }
        close.await
    }

    /// Runs `work`, and drops it if a stop is asked for first.
    pub(crate) async fn unless_requested<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.requested() => None,
            outcome = work => Some(outcome),
        }
    }
}

/// Listens from this call on, and not only from the first poll.
#[cfg(unix)]
fn next_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn next_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
