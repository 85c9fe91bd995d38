//! Write plus `fdatasync` over a file that is already filled with zeros.

use std::io::{Read, Seek, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::Result;

const FILE_BYTES: usize = 32 << 20;

/// Syncs a second, each of one record.
pub(crate) fn sync_rate(directory: &Path, size: usize, duration: Duration) -> Result<f64> {
    std::fs::create_dir_all(directory)?;
    let mut file = tempfile::tempfile_in(directory)?;
    std::io::copy(&mut std::io::repeat(0).take(FILE_BYTES as u64), &mut file)?;
    file.sync_all()?;

    let record = vec![0xA5; size];
    let (start, mut syncs) = (Instant::now(), 0);
    while start.elapsed() < duration {
        if syncs % (FILE_BYTES / record.len().max(1)).max(1) == 0 {
            file.rewind()?;
        }
        file.write_all(&record)?;
        file.sync_data()?;
        syncs += 1;
    }
    Ok(syncs as f64 / start.elapsed().as_secs_f64())
}
