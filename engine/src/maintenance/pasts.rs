//! What a log's records say that topics retain, and whether the archive bears that out.

use std::collections::{BTreeMap, BTreeSet};

use jms_core::Result;

use crate::disk::Disk;
use crate::format::{Chunk, ChunkContents, read_message};
use crate::journal::{ByteRange, ChunkLocation, Damage, Location, salvage_chunks};

#[derive(Default)]
pub(super) struct Past {
    /// By their last sequence numbers.
    pub(super) chunks: BTreeMap<u64, Chunk>,
    pub(super) tail: BTreeMap<u64, Location>,
    trimmed_to: u64,
}

impl Past {
    pub(super) fn add_chunk(&mut self, chunk: Chunk) {
        self.tail = self.tail.split_off(&(chunk.last_seq + 1));
        self.chunks.insert(chunk.last_seq, chunk);
    }

    pub(super) fn trim(&mut self, seq: u64) {
        self.chunks.retain(|last, _| *last > seq);
        while let Some(first) = self.tail.first_entry().filter(|first| *first.key() <= seq) {
            first.remove();
        }
        self.trimmed_to = self.trimmed_to.max(seq);
    }

    pub(super) fn messages(&self) -> u64 {
        self.chunks.values().map(|chunk| chunk.messages).sum::<u64>() + self.tail.len() as u64
    }

    fn lacks(&self, chunk: &Chunk) -> bool {
        let next = self.chunks.range(chunk.first_seq..).next();
        chunk.last_seq > self.trimmed_to
            && next.is_none_or(|(_, next)| next.first_seq > chunk.last_seq)
    }
}

/// By topic.
#[derive(Default)]
pub(super) struct Pasts(pub(super) BTreeMap<String, Past>);

impl Pasts {
    pub(super) fn of(&mut self, topic: &str) -> &mut Past {
        self.0.entry(topic.to_owned()).or_default()
    }

    pub(super) fn locations(&self) -> BTreeSet<ChunkLocation> {
        self.0.values().flat_map(|past| past.chunks.values()).map(Chunk::location).collect()
    }

    /// Leaves out the chunks that cannot be read, and says why of each.
    pub(super) fn verify(&mut self, disk: &dyn Disk) -> Result<Vec<(ChunkLocation, Damage)>> {
        let mut bad = BTreeMap::new();
        for location in self.locations() {
            let decoded = location.read(disk)?.and_then(|chunk| {
                decode(&chunk, location)
                    .map_err(|error| location.damage(&error.to_string()))
                    .map(drop)
            });
            bad.extend(decoded.err().map(|damage| (location, damage)));
        }
        self.0
            .values_mut()
            .for_each(|past| past.chunks.retain(|_, one| !bad.contains_key(&one.location())));
        Ok(bad.into_iter().collect())
    }

    /// Takes back the intact chunks that no record names, since their records may be what was lost.
    pub(super) fn salvage(&mut self, disk: &dyn Disk) -> Result<()> {
        salvage_chunks(disk, &self.locations(), |location, contents| {
            if let Ok((topic, chunk)) = decode(contents, location)
                && self.of(topic).lacks(&chunk)
            {
                self.of(topic).add_chunk(chunk);
            }
        })
    }
}

fn decode(chunk: &[u8], location: ChunkLocation) -> Result<(&str, Chunk)> {
    let mut contents = ChunkContents::read(chunk)?;
    while let Some((_, message)) = contents.next()? {
        read_message(message)?;
    }
    Ok((contents.topic, ChunkContents::read(chunk)?.sum_up(location)?))
}

pub(super) fn range_of(location: ChunkLocation, damage: &Damage) -> ByteRange {
    ByteRange { file: damage.file.clone(), offset: damage.offset, bytes: location.bytes() }
}
