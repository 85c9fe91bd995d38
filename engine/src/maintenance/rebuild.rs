//! Writing what is intact in one store into a new one. The old log is read twice, so that no
//! message has to be kept in memory.

use std::collections::{BTreeMap, BTreeSet};

use jms_core::internal::random_bytes;
use jms_core::{Error, ErrorKind, Result};

use super::inventory::Inventory;
use super::pasts::range_of;
use super::plan::Plan;
use super::{Repaired, Vetting, damage_at};
use crate::disk::Disk;
use crate::format::{MessageRecord, Record};
use crate::journal::{self, Batch, ByteRange, Journal, Location, Options, Report, segment_name};

const BATCH_BYTES: u64 = 1 << 20;

/// `target` must be empty. It gets the old store's id, by which peers may know it. The
/// files of the `archive` stay where they are.
pub(super) fn rebuild(
    originals: &dyn Disk,
    archive: &dyn Disk,
    target: Box<dyn Disk>,
    options: Options,
) -> Result<Repaired> {
    let (mut inventory, mut found) = read_usable_groups(originals)?;
    let plan = Plan::for_repair(&inventory);
    // An acknowledgement or a mark for any message may be among what was lost.
    let all_flagged = !found.lost.is_empty() || !plan.changes.is_empty();
    for (location, damage) in inventory.pasts.verify(archive)? {
        found.lost.push(range_of(location, &damage));
        found.damage.push(damage);
    }
    if all_flagged {
        inventory.pasts.salvage(archive)?;
    }
    let store_id = found.store_id.map_or_else(random_bytes, Ok)?;
    let journal = Journal::open(target, options, store_id, &mut |_, _| Ok(()))?;
    let mut output = Output { journal, batch: Batch::default() };

    for (name, &queue) in &plan.queues {
        output.push(&Record::Queue { queue, name });
    }
    for (topic, past) in &inventory.pasts.0 {
        past.chunks.values().for_each(|&chunk| output.push(&Record::Archived { topic, chunk }));
    }
    copy_live_records(originals, &inventory, &plan, &mut output)?;
    if !inventory.notes.is_empty() {
        output.push(&Record::Numbered { seq: inventory.last_seq });
    }
    for ((queue, priority), suspect) in marks(&inventory, &plan, all_flagged) {
        output.push(&Record::Mark { queue, priority, suspect, ahead: 0 });
    }
    output.journal.append(&mut output.batch)?;
    output.journal.close()?;

    Ok(Repaired {
        originals: originals.display_name(),
        damage: found.damage,
        lost: found.lost,
        holdings: plan.holdings(&inventory),
        changes: plan.changes,
        all_flagged,
    })
}

/// A record that verifies but cannot be used takes the rest of its transaction with it.
fn read_usable_groups(originals: &dyn Disk) -> Result<(Inventory, Report)> {
    let (mut vetting, mut inventory) = (Vetting::new(), Inventory::default());
    let (mut group, mut is_usable) = (Vec::<(Location, Vec<u8>)>::new(), true);
    let (mut damage, mut lost) = (Vec::new(), Vec::new());
    let mut report = journal::salvage_groups(originals, &mut |location, payload, ends_group| {
        if let Err(error) = vetting.vet(location, payload) {
            damage.push(damage_at(location, format!("a record cannot be used ({error})")));
            is_usable = false;
        }
        group.push((location, payload.to_vec()));
        if !ends_group {
            return Ok(());
        }
        let group = std::mem::take(&mut group);
        if std::mem::replace(&mut is_usable, true) {
            return group
                .iter()
                .try_for_each(|(location, payload)| inventory.enter(*location, payload));
        }
        let bytes: u64 = group.iter().map(|(location, _)| u64::from(location.len)).sum();
        let offset = group.first().map_or(location, |(first, _)| *first).offset.into();
        lost.push(ByteRange { file: segment_name(location.segment), offset, bytes });
        Ok(())
    })?;
    report.damage.extend(damage);
    report.damage.sort();
    report.lost.extend(lost);
    report.lost.sort();
    Ok((inventory, report))
}

fn copy_live_records(
    originals: &dyn Disk,
    inventory: &Inventory,
    plan: &Plan,
    output: &mut Output,
) -> Result<()> {
    let definitions = plan.subscriptions.values().map(|(_, location)| location);
    let state = inventory
        .keyed
        .values()
        .chain(inventory.notes.values())
        .chain(inventory.pauses.values())
        .chain(inventory.seen_keys.values())
        .chain(inventory.schedules.values())
        .chain(inventory.meters.values())
        .chain(inventory.pasts.0.values().flat_map(|past| past.tail.values()))
        .chain(
            plan.subscriptions
                .values()
                .filter_map(|(queue, _)| inventory.queues.get(queue)?.position.as_ref()),
        )
        .chain(&inventory.settings)
        .chain(&inventory.seen_ranges);
    let is_kept = |(seq, queue): &(u64, u64)| {
        plan.heir_of.get(queue) == Some(queue) && inventory.messages.contains_key(seq)
    };
    let waits = inventory
        .waits
        .iter()
        .filter(|(of, _)| is_kept(of))
        .flat_map(|(_, all)| all.iter().flatten());
    let mut unchanged: BTreeSet<Location> =
        definitions.chain(state).chain(waits).copied().collect();
    let mut messages_left = inventory.messages.len();
    journal::salvage(originals, &mut |location, payload| {
        if unchanged.remove(&location) {
            output.batch.push(|out| out.extend_from_slice(payload));
        } else if let Ok((Record::Message(placement), rest)) = Record::read(payload)
            && let Some(message) = inventory.messages.get(&placement.seq)
            && message.location == location
        {
            messages_left -= 1;
            let holders = plan.holders_of(message);
            let mut record = MessageRecord::read_rest(placement, rest)?;
            record.queues = holders.iter().map(|holder| holder.queue).collect();
            if !holders.is_empty() {
                output.batch.push(|out| record.write(out));
            }
            for holder in holders.iter().filter(|holder| holder.deliveries > 0) {
                let (queue, priority, count) = (holder.queue, message.priority, holder.deliveries);
                let record = Record::Deliveries { queue, priority, seq: placement.seq, count };
                output.batch.push(|out| record.write(out));
            }
        }
        output.end_group()
    })?;
    if messages_left > 0 || !unchanged.is_empty() {
        let description = format!(
            "the files in {} changed while they were read; check the disk, and repair again",
            originals.display_name()
        );
        return Err(Error::new(ErrorKind::Storage, description));
    }
    Ok(())
}

/// By queue and priority, the last message that may have been delivered.
fn marks(inventory: &Inventory, plan: &Plan, all_flagged: bool) -> BTreeMap<(u64, u8), u64> {
    let mut marks = BTreeMap::new();
    for (&seq, message) in &inventory.messages {
        for holder in &message.holders {
            let queue = inventory.queues.get(&holder.queue);
            let of = |all: &BTreeMap<u8, u64>| all.get(&message.priority).copied();
            let mark = queue.and_then(|queue| of(&queue.marks).max(of(&queue.doubted)));
            if let Some(&heir) = plan.heir_of.get(&holder.queue)
                && (all_flagged || mark.is_some_and(|mark| seq <= mark))
            {
                marks.insert((heir, message.priority), seq);
            }
        }
    }
    marks
}

struct Output {
    journal: Journal,
    batch: Batch,
}

impl Output {
    /// Adds a record as a group of its own.
    fn push(&mut self, record: &Record<'_>) {
        self.batch.push(|out| record.write(out));
        self.batch.end_group();
    }

    fn end_group(&mut self) -> Result<()> {
        self.batch.end_group();
        if self.batch.len() >= BATCH_BYTES {
            self.journal.append(&mut self.batch)?;
            self.batch.clear();
        }
        Ok(())
    }
}
