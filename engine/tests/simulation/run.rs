//! One store on one simulated disk, through several lives of its process.

use std::collections::BTreeSet;

use jms_core::backend::{Fetch, Outcome};
use jms_core::{Error, Result};
use jms_engine::disk::SimDisk;
use jms_engine::{Engine, EngineAccess, JournalWriter, Now, SyncMode, journal};

use crate::audit::audit;
use crate::clients::{Consumer, Holding, World};
use crate::coverage::Event;
use crate::host::Host;
use crate::journal_support::{Dice, ENTROPY};
use crate::model::CopyKey;
use crate::plan::{LONGEST_WAIT_MILLIS, Plan};
use crate::queues::{Filter, Queue, Target};
use crate::survey::Survey;
use crate::workload::QUEUED_MARK;

const START: Now = Now { wall: 1_800_000_000_000, steady: 0 };
const MOST_ROUNDS: usize = 10_000;

pub(crate) struct Run {
    pub(crate) disk: SimDisk,
    pub(crate) world: World,
    writer: Option<JournalWriter>,
    was_closed: bool,
    oldest_segment: Option<String>,
}

impl Run {
    /// A run whose store is not open yet.
    pub(crate) fn new(seed: u64, is_traced: bool) -> Self {
        let mut dice = Dice::seeded(seed);
        let world = World {
            host: Host::new(Engine::default(), START),
            plan: Plan::new(&mut dice),
            dice,
            model: Default::default(),
            coverage: Default::default(),
            trace: is_traced.then(Vec::new),
            sessions: Vec::new(),
            consumers: Vec::new(),
            buffers: Default::default(),
            awaited: Default::default(),
            to_retry: Vec::new(),
            meanwhile: None,
        };
        let disk = SimDisk::new(seed);
        Self { disk, world, writer: None, was_closed: true, oldest_segment: None }
    }

    /// Opens the store, and audits what it holds.
    pub(crate) fn open(&mut self) -> Result<()> {
        let (world, as_found) = (&mut self.world, self.disk.snapshot());
        let now = Now { wall: world.host.now.wall + world.dice.below(50), steady: 0 };
        let entropy = u128::from(world.dice.below(u32::MAX.into())).to_le_bytes();
        let plan = world.plan.clone();
        world.note(|| format!("open {as_found:?} with {plan:?}"));
        self.disk.set_capacity(plan.capacity);
        let (disk, settings) = (Box::new(self.disk.clone()), plan.settings());
        let (writer, engine) = JournalWriter::open(disk, plan.options, settings, entropy, now)?;
        (self.writer, world.host) = (Some(writer), Host::new(engine, now));

        let (model, coverage) = (&mut world.model, &mut world.coverage);
        coverage.count_if(!self.was_closed && has_two_copies(&as_found), Event::CrashInCompaction);
        let tokens = model.tokens.iter().enumerate();
        world
            .to_retry
            .extend(tokens.filter(|(_, one)| !one.unanswered.is_empty()).map(|one| one.0));
        let survey = Survey::of(&as_found, plan.options, now, &model.tokens);
        audit(model, survey, self.was_closed, now.wall, coverage);
        self.was_closed = false;
        for torn in self.disk.file_names().iter().filter(|name| name.ends_with(".torn")) {
            world.coverage.count(Event::TornTail);
            self.disk.delete(torn);
        }
        world.start_clients();
        Ok(())
    }

    pub(crate) fn close(&mut self) -> Result<()> {
        self.world.note(|| "close".into());
        self.world.meanwhile = None;
        self.world.close_sessions();
        let closed = self.writer.take().unwrap().close(&mut self.world);
        closed.inspect_err(|error| self.note_stop(error))?;
        assert!(self.world.awaited.is_empty(), "the close left {:?}", self.world.awaited);
        self.world.coverage.count(Event::CleanClose);
        self.was_closed = true;
        Ok(())
    }

    /// Closes the store and opens it as the next owner would. The clients notice nothing, so the
    /// model goes on as it is.
    pub(crate) fn hand_over(&mut self) -> Result<()> {
        let world = &mut self.world;
        world.note(|| "hand over".into());
        world.step(Engine::begin_handover);
        let mut writer = self.writer.take().unwrap();
        let saved = rmp_serde::to_vec_named(&writer.hand_over(world)?).unwrap();
        writer.close(world)?;

        let now = Now { wall: world.host.now.wall + world.dice.below(50), steady: 0 };
        let mut settings = world.plan.settings();
        settings.store = None;
        let disk = Box::new(self.disk.clone());
        let (writer, mut engine) =
            JournalWriter::open(disk, world.plan.options, settings, ENTROPY, now)?;
        engine.take_over(rmp_serde::from_slice(&saved).unwrap(), now)?;
        self.writer = Some(writer);
        world.coverage.count(Event::Handover);
        world.host.resume(engine, now);
        while world.host.repeat_a_declined_call() {
            world.coverage.count(Event::CommandHandedOver);
            world.read_replies();
        }
        Ok(())
    }

    pub(crate) fn kill(&mut self) {
        self.world.note(|| "kill".into());
        let is_weak = self.world.plan.sync != SyncMode::Always;
        self.world.coverage.count(if is_weak { Event::KillWithWeakSync } else { Event::Kill });
        self.disk.kill();
        self.writer = None;
    }

    pub(crate) fn lose_power(&mut self) {
        self.world.note(|| "power loss".into());
        self.world.coverage.count(Event::PowerLoss);
        self.disk.power_loss();
        self.writer = None;
    }

    /// Kills the process or, if the sync mode promises to survive that, may cut the power.
    pub(crate) fn crash(&mut self) {
        if self.world.plan.sync == SyncMode::Always && !self.world.dice.one_in(3) {
            self.lose_power();
        } else {
            // Whatever a power cut would have cost, it would not have passed for damage.
            let cut = self.disk.snapshot();
            cut.power_loss();
            if let Ok(report) = journal::check(&cut, &mut |_, _| Ok(())) {
                assert_eq!(report.damage, [], "under {:?}", self.world.plan.sync);
            }
            self.kill();
        }
    }

    /// One round of the journal writer's, if it has anything to do.
    pub(crate) fn work(&mut self) -> Result<bool> {
        let writer = self.writer.as_mut().unwrap();
        if !self.world.host.wakes(writer) {
            return Ok(false);
        }
        writer.work(&mut self.world).inspect_err(|error| self.note_stop(error))?;
        let (disk, oldest) = (&self.disk, self.segments().into_iter().next());
        self.world.note(|| format!("worked: {} bytes in {disk:?}", disk.used_bytes()));
        let has_retired = self.oldest_segment.is_some() && oldest > self.oldest_segment;
        self.world.coverage.count_if(has_retired, Event::SegmentRetired);
        self.oldest_segment = oldest;
        Ok(true)
    }

    fn note_stop(&mut self, error: &Error) {
        self.world.note(|| format!("stopped: {error}"));
        assert!(!self.world.host.is_healthy(), "the engine goes on after: {error}");
        assert!(self.world.awaited.is_empty(), "a failure left {:?}", self.world.awaited);
    }

    pub(crate) fn segments(&self) -> Vec<String> {
        self.disk.file_names().into_iter().filter(|name| name.ends_with(".journal")).collect()
    }

    /// Lets clients do this many things, and more between the journal writer's steps.
    pub(crate) fn be_busy(&mut self, actions: u64) -> Result<()> {
        for _ in 0..actions {
            self.world.act_at_random();
            if self.world.dice.one_in(2) {
                self.world.meanwhile = Some(World::act_at_random);
                let worked = self.work();
                self.world.meanwhile = None;
                worked?;
            }
        }
        Ok(())
    }

    /// Lets the journal writer work until it has nothing to do now.
    pub(crate) fn catch_up(&mut self) -> Result<()> {
        for _ in 0..MOST_ROUNDS {
            if !self.work()? {
                return Ok(());
            }
        }
        panic!("the journal writer never rests");
    }

    /// Gives every wait time to end, and those that follow from it.
    pub(crate) fn come_to_rest(&mut self) -> Result<()> {
        // A send that waits for the journal looks at its timeout again after a second.
        for millis in [LONGEST_WAIT_MILLIS, 1001, LONGEST_WAIT_MILLIS, LONGEST_WAIT_MILLIS] {
            self.catch_up()?;
            self.world.pass_time(millis);
        }
        self.catch_up()?;
        self.world.check_all_answered();
        Ok(())
    }

    /// Takes one message, for a consumer whose session holds none.
    pub(crate) fn take_one(&mut self, consumer: Consumer) -> Result<Option<Holding>> {
        for _ in 0..MOST_ROUNDS {
            self.world.fetch(consumer, Fetch::new(consumer.id, 1));
            if !self.world.is_taking(consumer.id) {
                return Ok(self.world.sessions[consumer.slot].held.pop());
            }
            self.catch_up()?;
            assert!(
                !self.world.is_taking(consumer.id),
                "a fetch waits, but the journal writer sleeps"
            );
        }
        panic!("a take is told to ask again for ever");
    }

    /// Takes and acknowledges one message, with a write of its own.
    pub(crate) fn consume_one(&mut self, consumer: Consumer) -> Result<Option<CopyKey>> {
        let Some(holding) = self.take_one(consumer)? else { return Ok(None) };
        self.world.settle(consumer.slot, &[holding], Outcome::Acknowledge, false);
        self.catch_up()?;
        Ok(Some(holding.key))
    }

    /// Consumes everything, and checks that nothing was lost and that the store takes sends.
    pub(crate) fn drain(&mut self) -> Result<()> {
        self.world.close_sessions();
        self.come_to_rest()?;
        for queue in Queue::all() {
            let subscribed = self.world.model.subscriptions.get(&queue).copied();
            if let Some(filter) = subscribed.or(queue.is_queue().then_some(Filter::All)) {
                let consumer = self.world.attach(0, queue, filter);
                while self.consume_one(consumer)?.is_some() {}
                self.catch_up()?;
            }
        }
        let model = &self.world.model;
        for (key, copy) in &model.copies {
            let may_vanish =
                copy.unsubscribed_by.is_some() || model.may_vanish(*key, self.world.host.now.wall);
            let is_dead = copy.dead || copy.dead_lettered_by.is_some();
            assert!(may_vanish && !is_dead, "{key:?} was never delivered: {copy:?}");
        }
        assert!(self.try_send(Target::Queue(Queue::Open))?, "an empty store refuses a send");
        Ok(())
    }

    /// Whether a persistent send is confirmed.
    pub(crate) fn try_send(&mut self, target: Target) -> Result<bool> {
        let number = self.world.send_plain(target);
        self.catch_up()?;
        Ok(self.world.model.is_confirmed(self.world.model.messages[number].change))
    }
}

/// Whether the journal has some message's record twice, as it does in the midst of compaction.
fn has_two_copies(disk: &SimDisk) -> bool {
    let (mut seen, mut has_two) = (BTreeSet::new(), false);
    let report = journal::check(disk, &mut |_, payload| {
        // A dead letter has the same body, in a longer record.
        if let Some((rest, number)) = payload.split_last_chunk::<4>()
            && rest.ends_with(QUEUED_MARK)
        {
            has_two |= !seen.insert((*number, payload.len()));
        }
        Ok(())
    });
    assert_eq!(report.unwrap().damage, [], "the store opened in spite of damage");
    has_two
}
