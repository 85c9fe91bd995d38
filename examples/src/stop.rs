//! Ending in order, at a signal or an error.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use jms_api::container::Container;
use tokio::signal;

/// How long work that is under way may go on after a signal.
pub const GRACE: Duration = Duration::from_secs(5);

/// Ctrl-C or SIGTERM. Make it first, so that no signal comes before it listens.
#[derive(Clone, Debug)]
pub struct Stop(Shared<BoxFuture<'static, ()>>);

impl Stop {
    /// Takes over the signals.
    #[cfg(unix)]
    pub fn listen() -> io::Result<Self> {
        let mut interrupt = signal::unix::signal(signal::unix::SignalKind::interrupt())?;
        let mut terminate = signal::unix::signal(signal::unix::SignalKind::terminate())?;
        let either = async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        Ok(Self(either.boxed().shared()))
    }

    /// Takes over Ctrl-C.
    #[cfg(not(unix))]
    pub fn listen() -> io::Result<Self> {
        Ok(Self(signal::ctrl_c().map(drop).boxed().shared()))
    }

    /// Ends once a signal has come. It is cancel safe.
    pub fn requested(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.clone()
    }

    /// Runs `work` until a signal comes, which is its normal end.
    pub async fn or(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::select! {
            outcome = work => outcome,
            () = self.requested() => Ok(()),
        }
    }

    /// Runs `work` to its end, and fails if a signal comes first.
    pub async fn unless<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            () = self.requested() => bail!("interrupted"),
        }
    }
}

/// Runs a container until it gives up or a signal comes, and lets its handlers finish.
pub async fn drain(mut container: Container, stop: &Stop) -> jms_api::Result<()> {
    tokio::select! {
        outcome = container.finished() => outcome,
        () = stop.requested() => container.shutdown_within(GRACE).await,
    }
}

/// Prints an error and its causes on one line. Returned from `main`, it could bring a backtrace.
pub fn exit_code(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("Error: {error:#}");
    ExitCode::FAILURE
}
