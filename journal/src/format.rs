//! The bytes of the `store` and `synced` files, of a segment's header and of a batch's header.

use super::MAX_BATCH_BYTES;
use super::presence::Witness;

/// The version in the `store` file, which covers the payloads too. Version 2 only adds kinds of record.
pub(crate) const VERSION: u32 = 2;
/// The version in the other files, whose layout has not changed.
const LAYOUT_VERSION: u32 = 1;
pub(crate) const SMALLEST_SECTOR: u32 = 512;

pub(crate) const STORE_FILE_BYTES: usize = 36;
pub(crate) const SEGMENT_HEADER_BYTES: usize = 52;
pub(crate) const BATCH_HEADER_BYTES: usize = 32;

const STORE_MAGIC: &[u8; 8] = b"JMSSTORE";
const SEGMENT_MAGIC: &[u8; 8] = b"JMSJOURN";
const SYNCED_MAGIC: &[u8; 8] = b"JMSSYNCD";
const BATCH_MAGIC: &[u8; 4] = b"JMSB";

pub(crate) fn is_sector_size(bytes: u32) -> bool {
    bytes.is_power_of_two() && (SMALLEST_SECTOR..=65_536).contains(&bytes)
}

/// A checksum that holds only at this offset of the segment with this salt, so that a copy of
/// journal bytes inside a message is never taken for the real thing.
pub(crate) fn salted_checksum(bytes: &[u8], offset: u64, salt: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(offset as u32);
    hasher.update(bytes);
    hasher.finalize() ^ salt
}

pub(crate) fn new_salt(entropy: &[u8; 16], segment: u32) -> u32 {
    salted_checksum(entropy, segment.into(), 0)
}

/// What every file of one store agrees on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) sector_bytes: u32,
    pub(crate) store_id: [u8; 16],
}

/// What a file named `store` turns out to be.
pub(crate) enum StoreFile {
    Valid(Identity, u32),
    Foreign,
    Newer(u32),
    /// Intact but for the version, which is therefore no sign of a newer writer.
    DamagedVersion(u32),
    Damaged,
}

impl Identity {
    pub(crate) fn sector(&self) -> u64 {
        self.sector_bytes.into()
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        self.encode_as(STORE_MAGIC, VERSION, &[])
    }

    pub(crate) fn decode(bytes: &[u8]) -> StoreFile {
        let Some((version, identity)) = Fields(bytes).preamble(STORE_MAGIC) else {
            let ours = bytes.starts_with(STORE_MAGIC);
            return match Fields(bytes.get(STORE_MAGIC.len()..).unwrap_or_default()).number() {
                Some(version) if ours && version > VERSION => StoreFile::Newer(version),
                _ if ours => StoreFile::Damaged,
                _ => StoreFile::Foreign,
            };
        };
        let as_version = |version| identity.encode_as(STORE_MAGIC, version, &[]);
        let after_version = STORE_MAGIC.len() + size_of::<u32>();
        let is_known = (1..=VERSION).contains(&version);
        if is_known && bytes == as_version(version) && is_sector_size(identity.sector_bytes) {
            StoreFile::Valid(identity, version)
        } else if version <= VERSION {
            StoreFile::Damaged
        } else if (1..=VERSION)
            .any(|known| bytes[after_version..] == as_version(known)[after_version..])
        {
            StoreFile::DamagedVersion(version)
        } else {
            StoreFile::Newer(version)
        }
    }

    fn encode_with(&self, magic: &[u8; 8], numbers: &[u32]) -> Vec<u8> {
        self.encode_as(magic, LAYOUT_VERSION, numbers)
    }

    fn encode_as(&self, magic: &[u8; 8], version: u32, numbers: &[u32]) -> Vec<u8> {
        let mut bytes = magic.to_vec();
        bytes.extend(version.to_le_bytes());
        bytes.extend(self.sector_bytes.to_le_bytes());
        bytes.extend(self.store_id);
        bytes.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SegmentHeader {
    pub(crate) identity: Identity,
    pub(crate) number: u32,
    pub(crate) salt: u32,
    /// The oldest live segment when this one was made.
    pub(crate) floor: u32,
    /// How much of the segment before was synced when this one was made.
    pub(crate) previous_synced: u32,
}

impl SegmentHeader {
    const SALT_OFFSET: usize = 36;

    /// For a segment that has no batch yet.
    pub(crate) fn witness(salt: u32) -> Witness {
        Witness { offset: Self::SALT_OFFSET as u64, value: salt }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let numbers = [self.number, self.salt, self.floor, self.previous_synced];
        self.identity.encode_with(SEGMENT_MAGIC, &numbers)
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let header = Self {
            identity: fields.preamble(SEGMENT_MAGIC)?.1,
            number: fields.number()?,
            salt: fields.number()?,
            floor: fields.number()?,
            previous_synced: fields.number()?,
        };
        let plausible = is_sector_size(header.identity.sector_bytes)
            && (1..=header.number).contains(&header.floor);
        (plausible && bytes.starts_with(&header.encode())).then_some(header)
    }

    /// The salt's field of a header that does not verify.
    pub(crate) fn unverified_salt(bytes: &[u8]) -> Option<u32> {
        Fields(bytes.get(Self::SALT_OFFSET..)?).number()
    }
}

/// A slot of the `synced` file: the log is durable up to this offset of this segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SyncedTo {
    pub(crate) segment: u32,
    pub(crate) offset: u32,
    /// The oldest live segment by then.
    pub(crate) floor: u32,
}

impl SyncedTo {
    pub(crate) const NOTHING: Self = Self { segment: 0, offset: 0, floor: 0 };

    pub(crate) fn encode(&self, identity: Identity) -> Vec<u8> {
        identity.encode_with(SYNCED_MAGIC, &[self.segment, self.offset, self.floor])
    }

    pub(crate) fn decode(bytes: &[u8], identity: Identity) -> Option<Self> {
        let mut fields = Fields(bytes);
        fields.preamble(SYNCED_MAGIC)?;
        let slot =
            Self { segment: fields.number()?, offset: fields.number()?, floor: fields.number()? };
        bytes.starts_with(&slot.encode(identity)).then_some(slot)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BatchKind {
    Records = 1,
    /// Carries nothing but a raised floor.
    Floor = 2,
    /// The store was closed cleanly here.
    Seal = 3,
    /// The segment ends here, and the next one exists.
    Continued = 4,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchHeader {
    pub(crate) kind: BatchKind,
    pub(crate) payload_bytes: u32,
    /// Of the records' checksums, so that each payload byte is read only once.
    pub(crate) payload_checksum: u32,
    pub(crate) floor: u32,
    /// Everything before this offset was durable when the batch was written.
    pub(crate) synced: u32,
    /// The header checksum of the batch before, or zero. It keeps a stale batch from passing as
    /// the successor of a newer one.
    pub(crate) previous: u32,
}

impl BatchHeader {
    const CHECKED_BYTES: usize = BATCH_HEADER_BYTES - size_of::<u32>();

    /// For a segment whose last batch is at `offset`, and has this checksum.
    pub(crate) fn witness(offset: u64, checksum: u32) -> Witness {
        Witness { offset: offset + Self::CHECKED_BYTES as u64, value: checksum }
    }

    /// Writes the header at the start of `batch`, and returns its checksum.
    pub(crate) fn encode(&self, batch: &mut [u8], offset: u64, salt: u32) -> u32 {
        let numbers = [
            u32::from_le_bytes(*BATCH_MAGIC),
            self.kind as u32,
            self.payload_bytes,
            self.payload_checksum,
            self.floor,
            self.synced,
            self.previous,
        ];
        for (field, number) in batch.chunks_exact_mut(size_of::<u32>()).zip(numbers) {
            field.copy_from_slice(&number.to_le_bytes());
        }
        let checksum = salted_checksum(&batch[..Self::CHECKED_BYTES], offset, salt);
        batch[Self::CHECKED_BYTES..BATCH_HEADER_BYTES].copy_from_slice(&checksum.to_le_bytes());
        checksum
    }

    /// The header and its checksum, if it verifies.
    pub(crate) fn decode(bytes: &[u8], offset: u64, salt: u32) -> Option<(Self, u32)> {
        if Self::implied_salt(bytes, offset)? != salt {
            return None;
        }
        let mut fields = Fields(bytes.strip_prefix(BATCH_MAGIC)?);
        let kind = fields.number()?;
        let kinds = [BatchKind::Records, BatchKind::Floor, BatchKind::Seal, BatchKind::Continued];
        let header = Self {
            kind: kinds.into_iter().find(|known| *known as u32 == kind)?,
            payload_bytes: fields.number()?,
            payload_checksum: fields.number()?,
            floor: fields.number()?,
            synced: fields.number()?,
            previous: fields.number()?,
        };
        let plausible = u64::from(header.payload_bytes) <= MAX_BATCH_BYTES
            && u64::from(header.synced) <= offset
            && (header.kind == BatchKind::Records) == (header.payload_bytes > 0);
        plausible.then_some((header, fields.number()?))
    }

    /// The one salt under which these bytes would verify as a header.
    pub(crate) fn implied_salt(bytes: &[u8], offset: u64) -> Option<u32> {
        let (checked, rest) = bytes.split_at_checked(Self::CHECKED_BYTES)?;
        let stored = Fields(rest).number()?;
        checked.starts_with(BATCH_MAGIC).then(|| salted_checksum(checked, offset, stored))
    }
}

/// The bytes that a batch takes up in its segment.
pub(crate) fn padded_batch_bytes(payload_bytes: u64, sector: u64) -> u64 {
    (BATCH_HEADER_BYTES as u64 + payload_bytes).next_multiple_of(sector)
}

/// Takes little-endian fields off the front of a slice.
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl Fields<'_> {
    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    pub(crate) fn number(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// The version and identity that follow `magic`, unverified.
    fn preamble(&mut self, magic: &[u8; 8]) -> Option<(u32, Identity)> {
        self.0 = self.0.strip_prefix(magic)?;
        let version = self.number()?;
        Some((version, Identity { sector_bytes: self.number()?, store_id: self.array()? }))
    }
}
