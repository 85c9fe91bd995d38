//! What this process has used. Only Linux tells.

use std::fs;
use std::time::Duration;

pub(super) fn peak_memory_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(first_number(line)? * 1024)
}

/// The processor time of the threads that are alive.
pub(super) fn cpu_time() -> Option<Duration> {
    let threads = fs::read_dir("/proc/self/task").ok()?;
    let nanos = threads.map(|thread| {
        first_number(&fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?)
    });
    nanos.sum::<Option<u64>>().map(Duration::from_nanos)
}

fn first_number(text: &str) -> Option<u64> {
    text.split_whitespace().next()?.parse().ok()
}
