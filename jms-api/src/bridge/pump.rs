//! The bridge's task: one batch at a time, from the source to the target.
//!
//! A batch is held, and not given back, for as long as the target is down. Nothing is taken until
//! the target is up. So an outage costs a message no delivery.

use std::sync::Arc;
use std::time::Duration;

use jms_core::internal::Backoff;
use jms_core::{Capabilities, Capability, Connection, Result};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Bridge;
use super::fault::{Fault, Side};
use super::inlet::Inlet;
use super::numbering;
use super::outlet::Outlet;
use super::running::Status;
use super::transit::Transit;

/// How long a stop waits for the batch, and a close for its provider.
const GRACE: Duration = Duration::from_secs(5);
const LONG_WAIT: Duration = Duration::from_secs(3600);

pub(super) struct Pump {
    bridge: Bridge,
    status: Status,
    stop: CancellationToken,
    inlet: Option<Inlet>,
    outlet: Option<Outlet>,
    has_checked_route: bool,
    transit: Transit,
}

impl Pump {
    pub(super) fn new(bridge: Bridge, status: Status, stop: CancellationToken) -> Self {
        let transit = Transit::default();
        Self { bridge, status, stop, inlet: None, outlet: None, has_checked_route: false, transit }
    }

    pub(super) async fn run(mut self) -> Result<()> {
        let (stop, status) = (self.stop.clone(), self.status.clone());
        let out_of_time = async {
            stop.cancelled().await;
            _ = timeout(GRACE, status.until_held_up()).await;
        };
        let outcome = tokio::select! {
            biased;
            outcome = self.forward() => outcome,
            () = out_of_time => Ok(()),
        };
        // The target first, so that nothing of ours arrives once a successor can have the source.
        self.disconnect(Side::Target).await;
        self.disconnect(Side::Source).await;
        outcome
    }

    async fn forward(&mut self) -> Result<()> {
        let mut backoff = None;
        loop {
            match self.step().await {
                Ok(true) => backoff = None,
                Ok(false) => return Ok(()),
                Err(Fault::Final(error)) => return Err(error),
                Err(Fault::Passing(side, error)) => {
                    let Bridge { first_wait, longest_wait, .. } = self.bridge;
                    let wait = backoff
                        .get_or_insert_with(|| Backoff::between(first_wait, longest_wait))
                        .next_wait();
                    let shown = humantime::format_duration(wait);
                    self.status
                        .warn(format_args!("the {side} failed; trying again in {shown}: {error}"));
                    self.status.failed(side, error);
                    self.disconnect(side).await;
                    sleep(wait).await;
                }
            }
        }
    }

    async fn disconnect(&mut self, side: Side) {
        let connection: Option<Arc<dyn Connection>> = match side {
            Side::Target => self.outlet.take().map(|outlet| outlet.connection),
            Side::Source => {
                self.transit.abandon();
                self.inlet.take().map(|inlet| inlet.connection)
            }
        };
        if let Some(connection) = connection {
            // Dropping it releases everything too.
            _ = timeout(GRACE, connection.close()).await;
        }
    }

    /// Moves one batch. False means that the bridge is to end.
    async fn step(&mut self) -> Result<bool, Fault> {
        let stop = self.stop.clone();
        if stop.run_until_cancelled(self.connect()).await.transpose()?.is_none() {
            return Ok(false);
        }
        let Self { bridge, status, inlet: Some(inlet), outlet: Some(outlet), transit, .. } = self
        else {
            return Ok(false);
        };
        if transit.batch.is_empty() {
            transit.strike_spent_records(inlet, outlet).await?;
            status.works(Side::Target);
            // A connection that is restoring itself gives no message, and no error either.
            let (retries, was_down) = (status.retries(), status.is_down(Side::Source));
            let limit = bridge.idle_limit.unwrap_or(LONG_WAIT);
            let wait = if was_down { limit.max(bridge.first_wait) } else { limit };
            let taking = inlet.take(bridge.batch_size, wait);
            let Some(batch) = stop.run_until_cancelled(taking).await else { return Ok(false) };
            transit.batch = batch.map_err(|error| Side::Source.failed(error))?;
            if transit.batch.is_empty() {
                let goes_on = bridge.idle_limit.is_none() || was_down || status.retries() > retries;
                if !goes_on && let Some(left) = inlet.left().await {
                    status.warn(format_args!(
                        "the source still holds {left}: delayed, paused or with other consumers"
                    ));
                }
                return Ok(goes_on);
            }
        }
        if outlet.capabilities().has(Capability::DuplicateDetection) {
            transit.number(inlet, outlet, status).await?;
        }
        outlet.send(&mut transit.batch).await.map_err(|error| Side::Target.failed(error))?;
        status.works(Side::Target);
        transit.settle(inlet, status).await?;
        status.works(Side::Source);
        transit.strike_spent_records(inlet, outlet).await.map(|()| true)
    }

    /// The source comes first, so that a subscription collects while the target is down.
    async fn connect(&mut self) -> Result<(), Fault> {
        let Self { bridge, status, .. } = self;
        let inlet = match &mut self.inlet {
            Some(inlet) => inlet,
            absent => {
                let inlet =
                    Inlet::open(bridge).await.map_err(|e| Side::Source.failed_to_open(e))?;
                status.follow(Side::Source, inlet.connection.events());
                status.works(Side::Source);
                status.attached();
                absent.insert(inlet)
            }
        };
        let outlet = match &mut self.outlet {
            Some(outlet) => outlet,
            absent => {
                let outlet =
                    Outlet::open(bridge).await.map_err(|e| Side::Target.failed_to_open(e))?;
                status.follow(Side::Target, outlet.connection.events());
                absent.insert(outlet)
            }
        };
        if self.has_checked_route {
            return Ok(());
        }
        if bridge.could_feed_itself() {
            match outlet.leads_to(&*inlet.connection).await.map_err(|e| Side::Target.failed(e)) {
                Ok(true) => return Err(Fault::Final(bridge.feeds_itself())),
                // A provider that will not be probed cannot be told from another.
                Ok(false) | Err(Fault::Final(_)) => {}
                Err(passing) => {
                    // Either side may be at fault.
                    self.disconnect(Side::Source).await;
                    return Err(passing);
                }
            }
        }
        warn_of_shortfalls(inlet.capabilities(), outlet.capabilities(), status);
        self.has_checked_route = true;
        Ok(())
    }
}

/// Says once what this pair of providers cannot give.
fn warn_of_shortfalls(source: Capabilities, target: Capabilities, status: &Status) {
    use Capability::*;

    let has_numbering = numbering::can_be_kept_by(source) || numbering::can_be_kept_by(target);
    let lost = |capability| source.has(capability) && !target.has(capability);
    let shortfalls = [
        (
            !target.has(DuplicateDetection),
            "the target detects no duplicates, so a failure may repeat a batch",
        ),
        (
            target.has(DuplicateDetection) && !has_numbering,
            "neither side keeps records, so a kill may repeat a batch",
        ),
        (
            !source.has(RedeliveryControl),
            "the source's own retry rules apply, and a kill counts as a failed delivery",
        ),
        (!target.has(Forwarding), "the target gives messages new ids and timestamps"),
        (lost(Priority), "the target has no priorities, so they are left out"),
        (lost(TimeToLive), "the target has no time to live, so messages will not expire there"),
        (lost(Persistence), "the target keeps nothing on disk"),
    ];
    shortfalls.iter().filter(|(applies, _)| *applies).for_each(|(_, news)| status.warn(news));
}
