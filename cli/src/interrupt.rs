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
/// How long a command that is asked to stop may take to settle what it holds.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Interrupt {
    requests: watch::Receiver<bool>,
    /// The process of `--exec`, while one runs.
    command: watch::Sender<Option<u32>>,
    has_given_up: Arc<AtomicBool>,
}

impl Interrupt {
    /// Takes over the signals. A second request ends the process at once.
    pub(crate) fn watch() -> io::Result<Self> {
        let first = next_signal()?;
        let (sender, receiver) = watch::channel(false);
        let (command, running) = watch::channel(None);
        tokio::spawn(async move {
            first.await;
            sender.send_replace(true);
            tokio::time::sleep(ECHO).await;
            if let Ok(second) = next_signal() {
                second.await;
                running.borrow().iter().copied().for_each(kill_group);
                diagnostics::say("error: interrupted again; stopping without closing");
                std::process::exit(Status::Failed as i32);
            }
        });
        Ok(Self { requests: receiver, command, has_given_up: Arc::default() })
    }

    pub(crate) fn is_requested(&self) -> bool {
        *self.requests.borrow()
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

    /// Runs all of a command's work with its provider. The work sees to a request to stop by
    /// itself, and is dropped only if the provider then keeps it waiting.
    pub(crate) async fn within_patience<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let out_of_patience = async {
            self.requested().await;
            let mut command = self.command.subscribe();
            loop {
                _ = command.wait_for(Option::is_none).await;
                if tokio::time::timeout(PATIENCE, command.changed()).await.is_err() {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            outcome = work => return outcome,
            () = out_of_patience => self.has_given_up.store(true, Relaxed),
        }
        Err(Failure::failed(format!(
            "interrupted, and the provider has not answered in {PATIENCE:?}; what was under way may \
             or may not have taken effect"
        )))
    }

    /// Waits for the end of the user's own command, however long that takes. A second request to
    /// stop kills it.
    pub(crate) async fn awaiting_command<T>(
        &self,
        process: Option<u32>,
        end: impl Future<Output = T>,
    ) -> T {
        self.command.send_replace(process);
        let outcome = end.await;
        self.command.send_replace(None);
        outcome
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

#[cfg(unix)]
fn kill_group(leader: u32) {
    use rustix::process::{Pid, Signal, kill_process_group};
    // It may have ended meanwhile.
    _ = Pid::from_raw(leader.cast_signed()).map(|group| kill_process_group(group, Signal::KILL));
}

#[cfg(windows)]
fn kill_group(leader: u32) {
    let arguments = ["/F", "/T", "/PID", &leader.to_string()];
    _ = std::process::Command::new("taskkill").args(arguments).output();
}
