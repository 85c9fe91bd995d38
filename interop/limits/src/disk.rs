//! Write plus `fdatasync` over a file that is already filled with zeros.

use std::io::{Read, Seek, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::Result;

const FILE_BYTES: usize = 32 << 20;

/// Records a second, written `batch` at a time.
pub(crate) fn synced_batches(
    directory: &Path,
    size: usize,
    batch: usize,
    duration: Duration,
) -> Result<f64> {
    std::fs::create_dir_all(directory)?;
    let mut file = tempfile::tempfile_in(directory)?;
    std::io::copy(&mut std::io::repeat(0).take(FILE_BYTES as u64), &mut file)?;
    file.sync_all()?;

    let records = vec![0xA5; size * batch];
    let (start, mut batches) = (Instant::now(), 0);
    while start.elapsed() < duration {
        if batches % (FILE_BYTES / records.len().max(1)).max(1) == 0 {
            file.rewind()?;
        }
        file.write_all(&records)?;
        file.sync_data()?;
        batches += 1;
    }
    Ok((batches * batch) as f64 / start.elapsed().as_secs_f64())
}
