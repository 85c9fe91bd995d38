//! The ways in which a life of the process ends, and a run that meets several by chance.

use jms_core::{ErrorKind, Result};
use jms_engine::SyncMode;
use jms_engine::disk::SyncFailure;

use crate::coverage::Event;
use crate::journal_support::files;
use crate::run::Run;

const NEVER: u64 = u64::MAX;
const LIVES: usize = 5;
const MOST_ACTIONS: u64 = 120;

pub(crate) fn mixed_faults(run: &mut Run) -> Result<()> {
    run.open()?;
    for _ in 0..LIVES {
        let actions = run.world.dice.below(MOST_ACTIONS);
        run.be_busy(actions)?;
        while run.world.dice.one_in(4) {
            run.hand_over()?;
            run.be_busy(actions / 4)?;
        }
        match (run.world.dice.below(10), run.world.plan.sync) {
            (0, _) => run.close_at_rest()?,
            (1, _) => run.close()?,
            (2, _) => run.crash(),
            (3, _) => run.flip_a_bit()?,
            (4, SyncMode::Always) => run.fail_a_sync(),
            (4, SyncMode::Interval) => run.lose_power_at_rest()?,
            (5, _) => run.crash_in_close(),
            _ => run.crash_in_work(),
        }
        run.recover()?;
    }
    run.be_busy(MOST_ACTIONS / 2)?;
    run.drain()?;
    run.close()?;
    run.open()
}

impl Run {
    /// Whether the crash that is due in this many operations came before `act` ended.
    pub(crate) fn crashes_within(
        &mut self,
        operations: u64,
        act: impl FnOnce(&mut Self) -> Result<()>,
    ) -> bool {
        self.disk.crash_at(self.disk.operations() + operations);
        let outcome = act(self);
        if !self.disk.has_crashed() {
            outcome.expect("only a fault stops the store");
            self.disk.crash_at(NEVER);
        }
        self.disk.has_crashed()
    }

    /// Opens the store, perhaps after some tries that crash. A clean close is no reason to be kind.
    pub(crate) fn recover(&mut self) -> Result<()> {
        while self.world.dice.one_in(3) {
            let operations = self.world.dice.below(8);
            if !self.crashes_within(operations, Self::open) {
                return Ok(());
            }
            self.world.coverage.count(Event::CrashInRecovery);
            self.crash();
        }
        self.open()
    }

    fn close_at_rest(&mut self) -> Result<()> {
        self.come_to_rest()?;
        self.close()?;
        // Whatever the sync mode, a close leaves nothing in the cache.
        self.lose_power();
        Ok(())
    }

    fn lose_power_at_rest(&mut self) -> Result<()> {
        self.come_to_rest()?;
        self.world.coverage.count(Event::PowerLossAfterInterval);
        self.lose_power();
        Ok(())
    }

    fn crash_in_work(&mut self) {
        let operations = self.world.dice.below(40);
        self.crashes_within(operations, |run| run.be_busy(MOST_ACTIONS));
        self.crash();
    }

    fn crash_in_close(&mut self) {
        let operations = self.world.dice.below(4);
        let crashed = self.crashes_within(operations, Self::close);
        self.world.coverage.count_if(crashed, Event::CrashInClose);
        self.crash();
    }

    fn fail_a_sync(&mut self) {
        let sync = self.disk.syncs() + self.world.dice.below(15);
        let failure = self.world.dice.pick(&[SyncFailure::DropPages, SyncFailure::MarkClean]);
        self.disk.fail_sync_at(sync, failure);
        let outcome = self.be_busy(MOST_ACTIONS);
        let has_failed = self.disk.syncs() > sync;
        assert_eq!(outcome.is_err(), has_failed, "a failed sync stops the store: {outcome:?}");
        self.world.coverage.count_if(has_failed, Event::FailedSync);
        self.disk.fail_sync_at(NEVER, failure);
        self.crash();
    }

    /// Either the flip is reported, and then undone, or the next audit finds nothing amiss.
    fn flip_a_bit(&mut self) -> Result<()> {
        let (segments, dice) = (self.segments(), &mut self.world.dice);
        let name = dice.pick(&segments);
        let offset = dice.below(self.disk.contents(&name).unwrap().len() as u64);
        let bit = dice.below(8) as u8;
        let actions = dice.below(MOST_ACTIONS / 2);
        self.world.note(|| format!("flip bit {bit} at {offset} of {name}"));
        self.disk.flip_bit(&name, offset, bit);

        let error = if let Err(error) = self.be_busy(actions).and_then(|()| self.close()) {
            self.world.coverage.count(Event::DamageReportedWhileRunning);
            self.kill();
            error
        } else {
            let before = files(&self.disk);
            let Err(error) = self.open() else {
                self.world.coverage.count(Event::HarmlessFlip);
                return self.close();
            };
            assert!(files(&self.disk) == before, "a damaged store was changed");
            self.world.coverage.count(Event::DamageReportedAtOpen);
            error
        };
        assert_eq!(error.kind(), ErrorKind::StoreDamaged, "{error}");
        assert!(error.to_string().contains(&name), "{name} is not named in: {error}");
        self.disk.flip_bit(&name, offset, bit);
        Ok(())
    }
}
