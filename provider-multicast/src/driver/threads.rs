//! A peer's two threads. No runtime thread waits for the network or the disk.

use std::sync::Arc;

use jms_core::{Error, ErrorKind, Result};
use jms_engine::JournalWriter;
use jms_engine::driver::Alarm;

use super::shared::Shared;
use super::sockets::Sockets;
use crate::carrier::{Carrier, Path};
use crate::dispatcher::Dispatcher;
use crate::time::earliest;

/// About what one turn reads from each socket, so that statuses go out while a burst comes in.
const DATAGRAMS_PER_TURN: usize = 256;

pub(super) struct Network {
    pub(super) carrier: Carrier,
    pub(super) sockets: Sockets,
    pub(super) poll: mio::Poll,
}

pub(super) fn start(
    shared: &Arc<Shared>,
    mut writer: JournalWriter,
    network: Network,
) -> Result<()> {
    let write_journal = move |mut shared: &Arc<Shared>| {
        shared.write_journal(&mut writer, || shared.step(Dispatcher::note_journal_round))?;
        writer.close(&mut shared)
    };
    shared.spawn("jms-journal", write_journal, |shared, outcome| {
        // The port must be free too, for whoever opens this directory next.
        shared.wait_for_stop();
        shared.exit.announce(outcome);
    })?;
    let end = |shared: &Arc<Shared>, outcome: Result<()>| {
        outcome.unwrap_or_else(|error| tracing::error!(%error));
        let left = shared.lock().holdings();
        shared.lock().left = Some(left);
        shared.stop();
    };
    shared
        .spawn("jms-network", |shared| run_network(shared, network), end)
        .inspect_err(|_| shared.stop())
}

fn run_network(
    shared: &Arc<Shared>,
    Network { mut carrier, mut sockets, mut poll }: Network,
) -> Result<()> {
    let (clock, mut events) = (shared.lock().clock, mio::Events::with_capacity(4));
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

        let mut machine = shared.lock();
        machine.counters = carrier.counters();
        if is_closed {
            return Ok(());
        }
        let due = earliest([carrier.next_timer(), machine.dispatcher.next_turn_due()]);
        if has_more || due.is_some_and(|due| due <= clock.steady()) {
            continue;
        }
        machine.network.set(due);
        drop(machine);
        match poll.poll(&mut events, due.map(|due| clock.until(due))) {
            Err(error) if error.kind() != std::io::ErrorKind::Interrupted => {
                let description = format!("the peer cannot wait for the network: {error}");
                return Err(Error::new(ErrorKind::ConnectionLost, description).with_source(error));
            }
            _ => shared.lock().network = Alarm::default(),
        }
    }
}
