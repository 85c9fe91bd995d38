//! A second process, and what this one has used, which only Linux tells.

use std::time::Duration;
use std::{env, fs};

use tokio::process::Command;

use crate::failure::{Failure, Result};
use crate::provider::Provider;

/// Runs this command again without `--second-process`.
pub(super) async fn run_again(provider: &Provider) -> Result<()> {
    if !provider.has_scheme("file") {
        return Err(Failure::bad_input(
            "--second-process shares a directory; write --url file:PATH",
        ));
    }
    let arguments = env::args_os().skip(1).filter(|argument| argument != "--second-process");
    let mut command = Command::new(env::current_exe().map_err(Failure::failed)?);
    match command.args(arguments).kill_on_drop(true).status().await.map_err(Failure::failed)? {
        status if status.success() => Ok(()),
        status => Err(Failure::failed(format!("the second process ended with {status}"))),
    }
}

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
