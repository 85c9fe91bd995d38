//! `jms check` and `jms repair`, which work on the files of a store.

use std::path::{Path, PathBuf};

use jms_api::Progress;
use jms_engine::disk::FsDisk;
use jms_engine::maintenance;

use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::output::print;
use crate::progress::{Gauge, shown};
use crate::provider::{Provider, opening_failure};

pub(super) async fn check(provider: &Provider, interrupt: &Interrupt) -> Result<()> {
    let check = |directory: &Path| maintenance::check(&FsDisk::new(directory));
    let checked = on_files(provider.directory()?, "checking", check, interrupt).await?;
    let verdict = if checked.is_healthy() { "healthy" } else { "damaged" };
    print(format!("{checked}{verdict}"), interrupt).await?;
    if checked.is_healthy() {
        return Ok(());
    }
    Err(Failure::failed("the store is damaged; `jms repair` salvages what is intact"))
}

pub(super) async fn repair(provider: &Provider, interrupt: &Interrupt) -> Result<()> {
    let repairing = on_files(provider.directory()?, "repairing", maintenance::repair, interrupt);
    let report = match repairing.await? {
        Some(repaired) => format!("{repaired}repaired"),
        None => "healthy, so nothing was changed".to_owned(),
    };
    print(report, interrupt).await
}

/// Both jobs can be cut short anywhere, so Ctrl-C does not wait for them.
async fn on_files<T: Send + 'static>(
    directory: PathBuf,
    doing: &'static str,
    work: fn(&Path) -> jms_api::Result<T>,
    interrupt: &Interrupt,
) -> Result<T> {
    let working = tokio::task::spawn_blocking(move || work(&directory));
    let ended =
        shown(&Progress::new(), Gauge::Doing(doing), interrupt.unless_requested(working)).await;
    ended.ok_or_else(Failure::interrupted)?.map_err(Failure::failed)?.map_err(opening_failure)
}
