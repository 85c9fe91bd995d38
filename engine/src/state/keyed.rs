//! Keyed records: those of applications, or the notes of the engine's host.

use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::Bytes;
use jms_core::backend::RecordChange;
use jms_core::{Error, ErrorKind, Result};

use super::log::Log;
use crate::format::Record;

/// They all live in memory.
const MOST_BYTES: u64 = 64 << 20;
/// A slot in a half-full tree, and the allocations of the key and the value.
const ENTRY_BYTES: u64 = 176;
const PAGE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct KeyedRecords {
    records: BTreeMap<String, Stored>,
    pub(crate) bytes: u64,
}

struct Stored {
    value: Bytes,
    segment: u32,
}

fn bytes_of(key: &str, value: &[u8]) -> u64 {
    ENTRY_BYTES + (key.len() + value.len()) as u64
}

impl KeyedRecords {
    pub(crate) fn bytes_to_write(changes: &[RecordChange]) -> u64 {
        changes.iter().map(|one| bytes_of(&one.key, one.value.as_deref().unwrap_or_default())).sum()
    }

    pub(crate) fn check_room(&self, changes: &[RecordChange]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let last: BTreeMap<_, _> =
            changes.iter().map(|change| (&change.key, &change.value)).collect();
        let mut after = self.bytes;
        for (key, value) in last {
            after += value.as_ref().map_or(0, |value| bytes_of(key, value));
            after -= self.records.get(key).map_or(0, |old| bytes_of(key, &old.value));
        }
        if after > MOST_BYTES.max(self.bytes) {
            let description = format!("keyed records would pass {MOST_BYTES} bytes; delete some");
            return Err(Error::new(ErrorKind::ResourceAllocation, description));
        }
        Ok(())
    }

    pub(crate) fn set(&mut self, key: &str, value: Option<&[u8]>, segment: u32) {
        let old = match value {
            Some(value) => {
                self.bytes += bytes_of(key, value);
                // Copied, since the caller's slice may be a corner of a large buffer.
                let value = Bytes::copy_from_slice(value);
                self.records.insert(key.to_owned(), Stored { value, segment })
            }
            None => self.records.remove(key),
        };
        self.bytes -= old.map_or(0, |old| bytes_of(key, &old.value));
    }

    pub(crate) fn page(&self, prefix: &str, after: Option<&str>) -> Vec<(String, Bytes)> {
        let start =
            after.filter(|key| *key >= prefix).map_or(Bound::Included(prefix), Bound::Excluded);
        let (mut page, mut bytes) = (Vec::new(), 0);
        for (key, stored) in self.records.range::<str, _>((start, Bound::Unbounded)) {
            if bytes >= PAGE_BYTES || !key.starts_with(prefix) {
                break;
            }
            bytes += bytes_of(key, &stored.value);
            page.push((key.clone(), stored.value.clone()));
        }
        page
    }

    pub(crate) fn with_prefix<'a>(
        &'a self,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        let from = self.records.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from.map_while(move |(key, stored)| Some((key.strip_prefix(prefix)?, &*stored.value)))
    }

    pub(crate) fn contains(&self, key: &str) -> bool {
        self.records.contains_key(key)
    }

    /// Writes again whatever was last written in `segment` or an older one.
    pub(crate) fn carry_forward(
        &mut self,
        segment: u32,
        log: &mut Log,
        record: impl for<'a> Fn(&'a str, Option<&'a [u8]>) -> Record<'a>,
    ) {
        for (key, stored) in self.records.iter_mut().filter(|(_, one)| one.segment <= segment) {
            log.write(&record(key, Some(&stored.value)));
            stored.segment = log.segment;
        }
    }
}
