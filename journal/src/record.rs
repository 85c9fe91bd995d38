//! The frame around each record: a checksum, a tag, and a word of length and group flags.

use super::format::{Fields, salted_checksum};

pub(crate) const FRAME_BYTES: usize = 10;

const TAG_OFFSET: usize = 4;
const WORD_OFFSET: usize = 6;

const STARTS_GROUP: u32 = 1 << 30;
const ENDS_GROUP: u32 = 1 << 31;
const LENGTH_MASK: u32 = STARTS_GROUP - 1;

/// A frame whose tag matches. The payload has yet to be verified.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    pub(crate) checksum: u32,
    word: u32,
}

impl Frame {
    pub(crate) fn decode(bytes: &[u8], offset: u64, salt: u32) -> Option<Self> {
        let mut fields = Fields(bytes);
        let (checksum, stored_tag, word) = (fields.number()?, fields.array()?, fields.number()?);
        (stored_tag == tag(word, offset, salt)).then_some(Self { checksum, word })
    }

    /// The length of frame and payload together.
    pub(crate) fn record_bytes(self) -> u64 {
        FRAME_BYTES as u64 + u64::from(self.word & LENGTH_MASK)
    }

    pub(crate) fn starts_group(self) -> bool {
        self.word & STARTS_GROUP != 0
    }

    pub(crate) fn ends_group(self) -> bool {
        self.word & ENDS_GROUP != 0
    }

    pub(crate) fn verifies(self, record: &[u8], offset: u64, salt: u32) -> bool {
        record.len() as u64 == self.record_bytes()
            && salted_checksum(&record[TAG_OFFSET..], offset, salt) == self.checksum
    }
}

/// Fills in the length of a record that starts with a blank frame.
pub(crate) fn set_length(record: &mut [u8], starts_group: bool) {
    // A length that does not fit belongs to a batch that will be refused.
    let length = (record.len() - FRAME_BYTES) as u32 & LENGTH_MASK;
    set_word(record, if starts_group { length | STARTS_GROUP } else { length });
}

pub(crate) fn set_ends_group(record: &mut [u8]) {
    set_word(record, word(record) | ENDS_GROUP);
}

/// Tags and checksums the records that are to be written at `offset`, and returns the batch's
/// payload checksum.
pub(crate) fn checksum_all(mut records: &mut [u8], mut offset: u64, salt: u32) -> u32 {
    let mut of_checksums = crc32fast::Hasher::new();
    loop {
        let word = word(records);
        let len = FRAME_BYTES + (word & LENGTH_MASK) as usize;
        let Some((record, rest)) = records.split_at_mut_checked(len) else {
            return of_checksums.finalize();
        };
        record[TAG_OFFSET..WORD_OFFSET].copy_from_slice(&tag(word, offset, salt));
        let checksum = salted_checksum(&record[TAG_OFFSET..], offset, salt).to_le_bytes();
        record[..TAG_OFFSET].copy_from_slice(&checksum);
        of_checksums.update(&checksum);
        (records, offset) = (rest, offset + len as u64);
    }
}

/// Vouches cheaply for the length. Without it, a search through damaged bytes for the next record
/// would checksum a random length at every offset, in quadratic time.
fn tag(word: u32, offset: u64, salt: u32) -> [u8; 2] {
    let mixed = ((offset << 32) | u64::from(word ^ salt)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((mixed >> 48) as u16).to_le_bytes()
}

fn word(record: &[u8]) -> u32 {
    record.get(WORD_OFFSET..).and_then(|rest| Fields(rest).number()).unwrap_or(0)
}

fn set_word(record: &mut [u8], word: u32) {
    record[WORD_OFFSET..FRAME_BYTES].copy_from_slice(&word.to_le_bytes());
}
