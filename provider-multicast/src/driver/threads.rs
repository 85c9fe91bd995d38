//! A peer's two threads. No runtime thread waits for the network or the disk.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use jms_core::{Error, ErrorKind, Result};
use jms_engine::Keeper;

use super::shared::{AWAKE, FOR_EVER, Shared};
use super::sockets::Sockets;
use crate::carrier::{Carrier, Path};
use crate::time::{MILLISECOND, earliest};

/// About what one turn reads from each socket, so that statuses go out while a burst comes in.
const DATAGRAMS_PER_TURN: usize = 256;

pub(super) struct Network {
    pub(super) carrier: Carrier,
    pub(super) sockets: Sockets,
    pub(super) poll: mio::Poll,
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop).map_err(|error| {
        let description = format!("a thread of the peer's cannot be started: {error}");
        Error::new(ErrorKind::ResourceAllocation, description).with_source(error)
    })
}

/// Stops the peer if `work` fails or panics.
fn guarded(shared: &Shared, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let fault = |_| {
        Err(Error::new(
            ErrorKind::Other,
            "the peer has stopped after an internal fault; open it again",
        ))
    };
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(fault)
        .inspect_err(|error| shared.fail(error))
}

fn note_network_end(shared: &Shared) {
    let mut state = shared.state.lock();
    (state.left, state.network_has_ended) = (state.dispatcher.holdings(), true);
    shared.journal_bell.notify_one();
}

pub(super) fn start(shared: &Arc<Shared>, keeper: Keeper, network: Network) -> Result<()> {
    let own = shared.clone();
    spawn("jms-journal", move || {
        let kept = guarded(&own, || keep_journal(&own, keeper));
        // The port must be free too, for whoever opens this directory next.
        own.journal_bell.wait_while(&mut own.state.lock(), |state| !state.network_has_ended);
        own.exit.announce(kept);
    })?;
    let own = shared.clone();
    let started = spawn("jms-network", move || {
        guarded(&own, || run_network(&own, network))
            .unwrap_or_else(|error| tracing::error!(%error));
        note_network_end(&own);
    });
    started.inspect_err(|_| note_network_end(shared))
}

/// A failed engine has forgotten its lanes, so the journal must hear no more from it.
fn keep_journal(shared: &Shared, mut keeper: Keeper) -> Result<()> {
    let mut engine = shared;
    loop {
        keeper.work(&mut engine)?;
        shared.step(|dispatcher| dispatcher.note_journal_round());
        let mut state = shared.state.lock();
        loop {
            state.dispatcher.check_healthy()?;
            if state.network_has_ended {
                drop(state);
                return keeper.close(&mut engine);
            }
            let own = keeper.due().map(|due| due.saturating_mul(MILLISECOND));
            let due = earliest([state.dispatcher.journal_due(), own]).unwrap_or(FOR_EVER);
            if due <= shared.clock.steady() {
                state.journal_wakes_at = AWAKE;
                break;
            }
            state.journal_wakes_at = due;
            shared.journal_bell.wait_for(&mut state, shared.clock.until(due));
        }
    }
}

fn run_network(
    shared: &Shared,
    Network { mut carrier, mut sockets, mut poll }: Network,
) -> Result<()> {
    let (clock, mut events) = (shared.clock, mio::Events::with_capacity(4));
    loop {
        let now = clock.steady();
        let mut receive = |path| {
            sockets.receive(path, DATAGRAMS_PER_TURN, |from, datagram| {
                carrier.receive(now, from, path, datagram)
            })
        };
        // The group last, or a unicast datagram would more often seem to have overtaken it.
        let has_more = receive(Path::Unicast) | receive(Path::Group);

        let report = carrier.report(now);
        let (orders, is_closed) =
            shared.step(|dispatcher| (dispatcher.turn(report), dispatcher.is_closed()));
        sockets.begin_sending();
        carrier.obey(clock.steady(), orders).drain(|run| sockets.send(run));

        let mut state = shared.state.lock();
        state.counters = carrier.counters();
        if is_closed {
            return Ok(());
        }
        let due =
            earliest([carrier.next_timer(), state.dispatcher.next_turn_due()]).unwrap_or(FOR_EVER);
        if has_more || due <= clock.steady() {
            continue;
        }
        state.network_wakes_at = due;
        drop(state);
        match poll.poll(&mut events, (due != FOR_EVER).then(|| clock.until(due))) {
            Err(error) if error.kind() != std::io::ErrorKind::Interrupted => {
                let description = format!("the peer cannot wait for the network: {error}");
                return Err(Error::new(ErrorKind::ConnectionLost, description).with_source(error));
            }
            _ => shared.state.lock().network_wakes_at = AWAKE,
        }
    }
}
