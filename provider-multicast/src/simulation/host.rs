//! One machine: a disk that outlives its crashes, and the peer that is running on it.

use std::collections::VecDeque;
use std::net::SocketAddrV4;

use fastrand::Rng;
use jms_core::Result;
use jms_engine::disk::SimDisk;
use jms_engine::{Engine, EngineAccess, JournalWriter, Settings, journal};

use super::network::{Datagram, Network, address_of};
use crate::carrier::seal::Domain;
use crate::carrier::{Carrier, CarrierSettings};
use crate::dispatcher::{Dispatcher, PeerSettings, Safeguard};
use crate::time::{MILLISECOND, Moment, SECOND, earliest};
use crate::wire::Id;

pub(super) const PEER_TIMEOUT: u64 = SECOND;
pub(super) const STALL_LIMIT: u64 = 100 * MILLISECOND;
pub(super) const LINGER: u64 = PEER_TIMEOUT / 4;
pub(super) const KEY: &[u8] = b"the key of the simulation";
const EPOCH: i64 = 1_800_000_000 * SECOND as i64;

/// Small, so that segments roll and are compacted in every run.
const JOURNAL: journal::Options = journal::Options {
    segment_bytes: 32 << 10,
    first_allocation: 8 << 10,
    largest_allocation: 16 << 10,
    sector_bytes: 512,
    reserve_slack: 16 << 10,
};

pub(super) fn group() -> SocketAddrV4 {
    "239.1.1.1:7400".parse().unwrap()
}

/// What is the same for every host of a run.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub(super) hosts: usize,
    pub(super) has_group: bool,
    pub(super) buffer_bytes: usize,
    /// The longest that the journal's thread takes to get to its work.
    pub(super) disk_delay: u64,
    /// A host that sends by way of host 0.
    pub(super) via: Option<usize>,
    pub(super) engine: Settings,
    pub(super) removed: Option<Safeguard>,
}

impl Layout {
    pub(super) fn plain(hosts: usize) -> Self {
        let engine = Settings::default();
        Self {
            hosts,
            has_group: true,
            buffer_bytes: 8 << 20,
            disk_delay: 200,
            via: None,
            engine,
            removed: None,
        }
    }
}

pub(super) struct Process {
    pub(super) dispatcher: Dispatcher,
    pub(super) carrier: Carrier,
    writer: JournalWriter,
    pub(super) journal_runs_at: Option<u64>,
    /// One for each socket.
    inboxes: [VecDeque<Datagram>; 2],
}

pub(super) struct Host {
    pub(super) number: usize,
    pub(super) disk: SimDisk,
    pub(super) process: Option<Process>,
    /// Counts the processes that it has had.
    pub(super) run: u64,
    pub(super) store: Option<Id>,
    pub(super) paused_until: u64,
    pub(super) starts_at: u64,
    pub(super) clock_error: i64,
}

struct Access<'a>(&'a mut Dispatcher, Moment);

impl EngineAccess for Access<'_> {
    fn step<T>(&mut self, act: impl FnOnce(&mut Engine) -> T) -> T {
        let (outcome, effects) = self.0.step(self.1, |dispatcher| dispatcher.with_engine(act));
        effects.send();
        outcome
    }
}

impl Host {
    pub(super) fn new(number: usize, seed: u64) -> Self {
        let disk = SimDisk::new(seed);
        Self {
            number,
            disk,
            process: None,
            run: 0,
            store: None,
            paused_until: 0,
            starts_at: 0,
            clock_error: 0,
        }
    }

    pub(super) fn moment(&self, now: u64) -> Moment {
        Moment { wall: now.saturating_add_signed(EPOCH + self.clock_error), steady: now }
    }

    pub(super) fn step<T>(
        &mut self,
        now: u64,
        act: impl FnOnce(&mut Dispatcher) -> T,
    ) -> Option<T> {
        let moment = self.moment(now);
        let (outcome, effects) = self.process.as_mut()?.dispatcher.step(moment, act);
        effects.send();
        Some(outcome)
    }

    fn start(&mut self, now: u64, layout: &Layout, random: &mut Rng) -> Result<()> {
        let moment = self.moment(now);
        let (disk, entropy) = (Box::new(self.disk.clone()), random.u128(..).to_le_bytes());
        let (mut writer, engine) =
            JournalWriter::open(disk, JOURNAL, layout.engine.clone(), entropy, moment.into())?;
        let settings = PeerSettings {
            name: Some(format!("host{}", self.number)),
            required: Vec::new(),
            via: (layout.via == Some(self.number)).then(|| "host0".into()),
            peer_timeout: PEER_TIMEOUT,
            stall_limit: STALL_LIMIT,
            linger: LINGER,
        };
        let store = Id(writer.store_id());
        let mut dispatcher =
            Dispatcher::open(engine, store, settings, random.u128(..).to_le_bytes(), moment)?;
        dispatcher.removed = layout.removed;
        writer.work(&mut Access(&mut dispatcher, moment))?;
        let settings = CarrierSettings {
            address: *address_of(self.number).ip(),
            has_group: layout.has_group,
            seeds: (0..2).filter(|_| !layout.has_group).map(address_of).collect(),
            receive_buffer_bytes: layout.buffer_bytes,
            discovery_wait: 100 * MILLISECOND,
            peer_timeout: PEER_TIMEOUT,
            stall_limit: STALL_LIMIT,
        };
        let (id, identity) =
            (std::array::from_fn(|_| random.u8(..)), dispatcher.identity().clone());
        let carrier = Carrier::new(now, id, identity, Domain::new(group(), KEY), settings).unwrap();
        let inboxes = Default::default();
        self.process =
            Some(Process { dispatcher, carrier, writer, journal_runs_at: None, inboxes });
        (self.run, self.store) = (self.run + 1, Some(store));
        Ok(())
    }

    /// Ends the process. Whatever it had not synced may be lost or torn.
    pub(super) fn crash(&mut self, restarts_at: u64, loses_power: bool) {
        if loses_power {
            self.disk.power_loss()
        } else {
            self.disk.kill()
        }
        (self.process, self.starts_at, self.paused_until) = (None, restarts_at, 0);
    }

    pub(super) fn accept(&mut self, datagram: Datagram, layout: &Layout) {
        if let Some(process) = &mut self.process {
            let inbox = &mut process.inboxes[datagram.path as usize];
            inbox.extend((inbox.len() < layout.buffer_bytes / 2304).then_some(datagram));
        }
    }

    pub(super) fn next_event(&mut self, now: u64, layout: &Layout, random: &mut Rng) -> u64 {
        let Some(process) = &mut self.process else { return self.starts_at };
        let own = process.writer.due().map(|due| due * MILLISECOND);
        if earliest([process.dispatcher.engine().journal_due().map(|due| due * MILLISECOND), own])
            .is_some_and(|due| due <= now)
        {
            process.journal_runs_at.get_or_insert_with(|| now + random.u64(50..=layout.disk_delay));
        }
        let journal = process.journal_runs_at.or(earliest([
            process.dispatcher.engine().journal_due().map(|due| due * MILLISECOND),
            own,
        ]));
        earliest([journal, process.next_turn()]).unwrap_or(u64::MAX).max(self.paused_until)
    }

    /// Does what the driver's two threads would have done by now.
    pub(super) fn work(
        &mut self,
        now: u64,
        layout: &Layout,
        random: &mut Rng,
        network: &mut Network,
    ) {
        let moment = self.moment(now);
        let restart = now + random.u64(..300 * MILLISECOND);
        let Some(process) = &mut self.process else {
            if now >= self.starts_at && self.start(now, layout, random).is_err() {
                self.crash(restart, random.bool());
            }
            return;
        };
        if now < self.paused_until {
            return;
        }
        if process.journal_runs_at.take_if(|time| *time <= now).is_some() {
            if process.writer.work(&mut Access(&mut process.dispatcher, moment)).is_err() {
                return self.crash(restart, random.bool());
            }
            process.dispatcher.step(moment, Dispatcher::note_journal_round).1.send();
        }
        if process.next_turn().is_some_and(|due| due <= now) {
            process.turn(moment, self.number, network);
        }
        if process.dispatcher.is_closed()
            && let Some(Process { mut dispatcher, writer, .. }) = self.process.take()
        {
            let has_failed = dispatcher.engine().check_healthy().is_err()
                || writer.close(&mut Access(&mut dispatcher, moment)).is_err();
            self.crash(restart, has_failed);
        }
    }
}

impl Process {
    fn next_turn(&self) -> Option<u64> {
        let has_mail = self.inboxes.iter().any(|inbox| !inbox.is_empty());
        earliest([
            has_mail.then_some(0),
            self.carrier.next_timer(),
            self.dispatcher.next_turn_due(),
        ])
    }

    fn turn(&mut self, moment: Moment, number: usize, network: &mut Network) {
        let now = moment.steady;
        for mut datagram in self.inboxes.iter_mut().rev().flat_map(|inbox| inbox.drain(..)) {
            self.carrier.receive(
                now,
                address_of(datagram.from),
                datagram.path,
                &mut datagram.bytes,
            );
        }
        let report = self.carrier.report(now);
        let (orders, effects) = self.dispatcher.step(moment, |dispatcher| dispatcher.turn(report));
        effects.send();
        self.carrier.obey(now, orders).drain(|run| network.send(now, number, &run));
    }
}
