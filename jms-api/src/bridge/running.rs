//! The handle to a bridge's task, and what the task tells it.

use std::sync::Arc;

use futures::StreamExt;
use jms_core::{ConnectionEvent, Error, ErrorKind, Events, Result};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Bridge;
use super::fault::Side;
use super::pump::Pump;

/// What a bridge has done since it was started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Messages that the target has confirmed and the source has let go of.
    pub forwarded: u64,
    /// Messages that the target refused for good, and that were dead-lettered at the source.
    pub dead_lettered: u64,
    /// The batches that all those travelled in.
    pub batches: u64,
    /// Failures of either side, after each of which the bridge tried again.
    pub retries: u64,
}

#[derive(Default)]
struct State {
    counters: Counters,
    is_ready: bool,
    /// By side.
    faults: [Option<Error>; 2],
    outcome: Option<Result<()>>,
}

/// A running bridge. Dropping it stops the bridge without waiting.
#[must_use = "the bridge stops when this is dropped"]
pub struct Forwarding {
    state: watch::Receiver<State>,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
}

impl Forwarding {
    pub(super) fn spawn(bridge: Bridge, runtime: &Handle) -> Self {
        let (sender, state) = watch::channel(State::default());
        let route = format!("from {} to {}", bridge.source.destination(), bridge.target);
        let (status, stop) = (Status { sender, route: route.into() }, CancellationToken::new());
        let pump = Pump::new(bridge, status.clone(), stop.clone());
        runtime.spawn(async move {
            let outcome = pump.run().await;
            if let Err(error) = &outcome {
                tracing::error!("the bridge {} has stopped: {error}", status.route);
            }
            status.sender.send_modify(|state| state.outcome = Some(outcome));
        });
        Self { state, _stop_on_drop: stop.clone().drop_guard(), stop }
    }

    /// What it has done so far.
    pub fn counters(&self) -> Counters {
        self.state.borrow().counters
    }

    /// The failure that holds it up now, if one does.
    pub fn fault(&self) -> Option<Error> {
        self.state.borrow().faults.iter().flatten().next().cloned()
    }

    /// Waits until the bridge has first attached to its source, from when a subscription collects.
    /// The target may be down. If the bridge ends before that, this ends as it did.
    ///
    /// Cancel safety: it changes nothing.
    pub async fn ready(&self) -> Result<()> {
        self.outcome_unless(|state| state.is_ready).await
    }

    /// Waits until the bridge has ended by itself and closed its connections: because it
    /// [was idle](Bridge::stop_when_idle), or with an error that trying again cannot mend.
    ///
    /// Cancel safety: it changes nothing.
    pub async fn finished(&self) -> Result<()> {
        self.outcome_unless(|_| false).await
    }

    /// Gives the batch that is under way five seconds to arrive, unless a side is down, and closes
    /// the bridge's connections. Whatever has not arrived stays at the source. If the bridge had
    /// failed, this gives that error.
    ///
    /// Cancel safety: once polled, the bridge stops.
    pub async fn shutdown(&self) -> Result<Counters> {
        self.stop.cancel();
        self.finished().await.map(|()| self.counters())
    }

    async fn outcome_unless(&self, is_enough: fn(&State) -> bool) -> Result<()> {
        let mut receiver = self.state.clone();
        match receiver.wait_for(|state| is_enough(state) || state.outcome.is_some()).await {
            Ok(state) if is_enough(&state) => Ok(()),
            Ok(state) => state.outcome.clone().unwrap_or(Ok(())),
            Err(_) => Err(Error::new(
                ErrorKind::IllegalState,
                "the bridge's task was cut short, as when its runtime shuts down; start it again",
            )),
        }
    }
}

impl std::fmt::Debug for Forwarding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Forwarding").field("counters", &self.counters()).finish_non_exhaustive()
    }
}

/// The task's side of a [`Forwarding`], which also writes the log.
#[derive(Clone)]
pub(super) struct Status {
    sender: watch::Sender<State>,
    route: Arc<str>,
}

impl Status {
    pub(super) fn warn(&self, news: impl std::fmt::Display) {
        tracing::warn!("the bridge {}: {news}", self.route);
    }

    pub(super) fn count(&self, change: impl FnOnce(&mut Counters)) {
        self.sender.send_modify(|state| change(&mut state.counters));
    }

    pub(super) fn attached(&self) {
        self.sender.send_modify(|state| state.is_ready = true);
    }

    pub(super) fn failed(&self, side: Side, error: Error) {
        self.sender.send_modify(|state| {
            state.counters.retries += 1;
            state.faults[side as usize] = Some(error);
        });
    }

    pub(super) fn works(&self, side: Side) {
        if self.sender.send_if_modified(|state| state.faults[side as usize].take().is_some()) {
            self.warn(format_args!("the {side} works again"));
        }
    }

    pub(super) fn is_down(&self, side: Side) -> bool {
        self.sender.borrow().faults[side as usize].is_some()
    }

    pub(super) fn retries(&self) -> u64 {
        self.sender.borrow().counters.retries
    }

    pub(super) async fn until_held_up(&self) {
        _ = self
            .sender
            .subscribe()
            .wait_for(|state| state.faults.iter().any(Option::is_some))
            .await;
    }

    /// A connection that restores itself fails no call meanwhile, so only its events tell of it.
    pub(super) fn follow(&self, side: Side, mut events: Events) {
        let status = self.clone();
        tokio::spawn(async move {
            while let Some(event) = events.next().await {
                match event {
                    ConnectionEvent::Interrupted(cause) => {
                        status.warn(format_args!("the {side} is down; trying again"));
                        status.failed(side, cause);
                    }
                    ConnectionEvent::Restored => status.works(side),
                    _ => {}
                }
            }
        });
    }
}
