//! Roughly the memory that an item of a frame takes.

use super::{Request, Response};
use crate::seam::{Command, RecordChange, Reply, ScheduleChange};

/// A frame takes no more items once it weighs this.
pub(super) const FRAME_BYTES: usize = 1 << 20;
const ITEM_BYTES: usize = 256;

pub(super) trait Weight {
    fn weight(&self) -> usize;
}

impl Weight for Request {
    fn weight(&self) -> usize {
        let Self::Call { command, .. } = self else { return ITEM_BYTES };
        let contents = match command {
            Command::Send { outgoing, .. } => outgoing.envelope.footprint(),
            Command::Commit(commit) => {
                let sends = commit.sends.iter().map(|send| send.envelope.footprint());
                let records = commit.records.iter().map(RecordChange::footprint);
                let rescheduled = commit.rescheduled.iter().map(ScheduleChange::footprint);
                sends.chain(records).chain(rescheduled).sum::<usize>()
                    + size_of_val(&*commit.acknowledged)
            }
            Command::Reschedule { change, .. } => change.footprint(),
            Command::Settle { tags, .. } => size_of_val(&**tags),
            Command::Fetch(fetch) => size_of_val(&*fetch.acknowledged),
            _ => 0,
        };
        ITEM_BYTES + contents
    }
}

impl Weight for Response {
    fn weight(&self) -> usize {
        let Self::Reply { reply: Ok(reply), .. } = self else { return ITEM_BYTES };
        let contents = match reply {
            Reply::Done | Reply::Duplicate | Reply::Credit(_) | Reply::AskAgain => 0,
            Reply::Replaced | Reply::Absent => 0,
            Reply::Fetched(transfers) => transfers.iter().map(|one| one.envelope.footprint()).sum(),
            Reply::Page { messages, .. } => {
                messages.iter().map(|one| one.envelope.footprint()).sum()
            }
            // The rest are rare, and some are long lists.
            _ => FRAME_BYTES,
        };
        ITEM_BYTES + contents
    }
}
