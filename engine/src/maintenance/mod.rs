//! Checking, copying and repairing a store. `docs/journal.md` gives the rules.

mod inventory;
mod pasts;
mod plan;
mod rebuild;
mod repair;
mod report;
mod view;

use std::path::{Path, PathBuf};

use jms_core::Result;
use jms_core::backend::Backups;

use self::inventory::Inventory;
use self::plan::Plan;
use self::repair::Progress;
pub use self::repair::{Subdirectories, repair, repair_on};
pub use self::report::{Change, Checked, Holdings, QueueName, Repaired};
use crate::Now;
use crate::broker::Replay;
use crate::disk::{Disk, FsDisk};
use crate::format::{Record, read_message};
use crate::journal::{self, Damage, Location, STORE_FILE, segment_name};

/// Verifies every checksum, and that every record and message decodes and replays. Nothing on disk
/// changes, and the store may be open meanwhile.
///
/// # Errors
///
/// If there is no store, or it is unreadable or from a newer version. Damage is not an error.
pub fn check(disk: &dyn Disk) -> Result<Checked> {
    let (mut checked, mut inventory) = journal::with_snapshot(disk, check_unchanging)?;
    let mut bad = inventory.pasts.verify(disk)?;
    if !bad.is_empty() {
        // An owner may have dropped them, and deleted their file, since the log was read.
        let named = journal::with_snapshot(disk, check_unchanging)?.1.pasts.locations();
        bad.retain(|(location, _)| named.contains(location));
    }
    for (location, damage) in bad {
        checked.journal.lost.push(pasts::range_of(location, &damage));
        checked.journal.damage.push(damage);
    }
    Ok(checked)
}

/// Copies a store, which may be open, into a new or empty directory, and gives the copy's size.
pub fn back_up(store: &dyn Disk, target: &dyn Disk, progress: &jms_core::Progress) -> Result<u64> {
    journal::back_up_with(store, target, progress, &mut |log| {
        let mut replay = Replay::new(Now::default());
        journal::view::replay(log, &mut |location, payload| replay.apply(location, payload))?;
        Ok(replay.finish()?.chunk_locations())
    })
}

/// The store in a directory, as something to back up.
#[derive(Clone, Debug)]
pub struct StoreBackups(PathBuf);

impl StoreBackups {
    /// Names the directory without touching it.
    pub fn new(directory: &Path) -> Self {
        Self(std::path::absolute(directory).unwrap_or_else(|_| directory.to_owned()))
    }
}

impl Backups for StoreBackups {
    fn back_up(&self, directory: &Path, progress: &jms_core::Progress) -> Result<u64> {
        back_up(&FsDisk::new(&self.0), &FsDisk::new(directory), progress)
    }
}

fn check_unchanging(disk: &dyn Disk) -> Result<(Checked, Inventory)> {
    let (mut vetting, mut inventory) = (Vetting::new(), Inventory::default());
    let mut journal = journal::check(disk, &mut |location, payload| {
        vetting.vet(location, payload)?;
        inventory.enter(location, payload)
    })?;
    if Progress::read(disk)?.is_some() {
        journal.damage = vec![damage_to_store("a repair was begun and has not finished")];
        journal.lost.clear();
        return Ok((Checked { journal, holdings: Holdings::default() }, Inventory::default()));
    }
    let plan = Plan::as_recovery_would(&inventory);
    if journal.damage.is_empty()
        && let Err(error) = vetting.0.finish()
    {
        let problem = error.to_string();
        journal.damage.push(match plan.superseded.first() {
            Some(&location) => damage_at(location, problem),
            None => damage_to_store(&problem),
        });
    }
    Ok((Checked { journal, holdings: plan.holdings(&inventory) }, inventory))
}

/// Judges records by the engine's own replay, so that checking and opening cannot disagree.
struct Vetting(Replay);

impl Vetting {
    fn new() -> Self {
        Self(Replay::new(Now::default()))
    }

    fn vet(&mut self, location: Location, payload: &[u8]) -> Result<()> {
        // Replay leaves a message undecoded until it is delivered.
        if let Some((_, message)) = Record::message_in(payload)? {
            read_message(message)?;
        }
        self.0.apply(location, payload)
    }
}

fn damage_at(location: Location, problem: String) -> Damage {
    Damage { file: segment_name(location.segment), offset: location.offset.into(), problem }
}

fn damage_to_store(problem: &str) -> Damage {
    Damage { file: STORE_FILE.to_owned(), offset: 0, problem: problem.to_owned() }
}
