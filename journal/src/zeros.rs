//! Writing and recognising runs of zeros.

use std::io;
use std::ops::Range;

use crate::disk::DiskFile;

/// As long as the largest sector.
static ZEROS: [u8; 65_536] = [0; 65_536];

/// `len` zeros, up to the size of the largest sector.
pub(crate) fn zeros(len: usize) -> &'static [u8] {
    &ZEROS[..len.min(ZEROS.len())]
}

pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(ZEROS.len()).all(|chunk| chunk == zeros(chunk.len()))
}

/// Really writes the zeros: a hole would hold no space, and would make later syncs slower.
pub(crate) fn zero_fill(file: &dyn DiskFile, range: Range<u64>) -> io::Result<()> {
    for offset in range.clone().step_by(ZEROS.len()) {
        let len = (range.end - offset).min(ZEROS.len() as u64);
        file.write_at(offset, zeros(len as usize))?;
    }
    Ok(())
}
