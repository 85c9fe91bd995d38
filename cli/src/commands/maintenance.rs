//! `jms check` and `jms repair`, which work on the files of a store.

use std::path::{Path, PathBuf};

use jms_engine::disk::FsDisk;
use jms_engine::maintenance;

use super::operations::print;
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::provider::{Provider, opening_failure};

pub(super) async fn check(provider: &Provider, interrupt: &Interrupt) -> Result<()> {
    let check = |directory: &Path| maintenance::check(&FsDisk::new(directory));
    let checked = on_files(provider.directory()?, check, interrupt).await?;
    let verdict = if checked.is_healthy() { "healthy" } else { "damaged" };
    print(format!("{checked}{verdict}"), interrupt).await?;
    if checked.is_healthy() {
        return Ok(());
    }
    Err(Failure::failed("the store is damaged; `jms repair` salvages what is intact"))
}

pub(super) async fn repair(provider: &Provider, interrupt: &Interrupt) -> Result<()> {
    let report = match on_files(provider.directory()?, maintenance::repair, interrupt).await? {
        Some(repaired) => format!("{repaired}repaired"),
        None => "healthy, so nothing was changed".to_owned(),
    };
    print(report, interrupt).await
}

/// Both jobs can be cut short anywhere, so Ctrl-C does not wait for them.
async fn on_files<T: Send + 'static>(
    directory: PathBuf,
    work: fn(&Path) -> jms_api::Result<T>,
    interrupt: &Interrupt,
) -> Result<T> {
    let working = tokio::task::spawn_blocking(move || work(&directory));
    let ended = interrupt.unless_requested(working).await.ok_or_else(Failure::interrupted)?;
    ended.map_err(Failure::failed)?.map_err(opening_failure)
}
