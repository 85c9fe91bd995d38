//! Ctrl-C and SIGTERM, as a request to stop that commands can wait on.

use std::io;
use std::time::Duration;

use jms_api::Progress;
use tokio::sync::watch;

use crate::diagnostics;
use crate::failure::Status;

/// Signals this close together are one request: `timeout`, for one, sends two.
const ECHO: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Interrupt(watch::Receiver<bool>);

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
        Ok(Self(receiver))
    }

    /// Ends once a stop has been asked for.
    pub(crate) async fn requested(&self) {
        // The sender ends only after it has asked, so an error means the same.
        let _ = self.0.clone().wait_for(|requested| *requested).await;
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
