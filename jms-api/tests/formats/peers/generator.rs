//! How the peers came to hold what they do.

use std::path::Path;

use jms_api::Result;
use jms_api::prelude::*;

use super::{COORDINATOR, FORGOTTEN, HOLDER, SENDER, audit, shared};
use crate::store::generator::compact;
use crate::support::{
    SECTOR_BYTES, copy_tree, create_store, edit_journal, forget_what_was_synced, soon, until,
};

pub(super) async fn write_peers(root: &Path) -> Result<()> {
    for who in [HOLDER, SENDER, COORDINATOR, FORGOTTEN] {
        create_store(&root.join(who.name), who.id);
    }
    subscribe_and_forget(root).await?;
    compact(&root.join(HOLDER.name));
    hand_over_unrecorded(root).await?;
    commit_halfway(root).await?;
    edit_journal(&root.join(SENDER.name), |_| {});
    std::fs::remove_dir_all(root.join(FORGOTTEN.name)).unwrap();
    Ok(())
}

async fn subscribe_and_forget(root: &Path) -> Result<()> {
    let holder = HOLDER.open(root, None).await?;
    FORGOTTEN.open(root, Some(&holder)).await?.close().await?;
    until(async || holder.peer.peers().is_empty()).await;
    holder.peer.forget(&FORGOTTEN.store_id()).await?;

    let sender = SENDER.open(root, Some(&holder)).await?;
    sender.session.create_consumer(audit()).await?.close().await?;
    for source in [shared(), Source::shared_durable("news", "gone")?] {
        holder.session.create_consumer(source).await?.close().await?;
    }
    holder.session.unsubscribe("gone").await?;
    holder.send("topic:news", "passed on").await?;
    until(async || holder.holdings().len() == 1).await;
    holder.close().await?;
    sender.close().await
}

/// The keeper takes a message, and the sender is put back to before it learned of that.
async fn hand_over_unrecorded(root: &Path) -> Result<()> {
    let (directory, earlier) = (root.join(SENDER.name), tempfile::tempdir().unwrap());
    let holder = HOLDER.open(root, None).await?;
    let sender = SENDER.open(root, Some(&holder)).await?;
    holder.close().await?;
    sender.send("work", "kept").await?;
    copy_tree(&directory, earlier.path());

    let holder = HOLDER.open(root, Some(&sender)).await?;
    until(async || sender.holdings().iter().all(|one| !one.contains("holder"))).await;
    holder.close().await?;
    sender.close().await?;

    copy_tree(earlier.path(), &directory);
    forget_what_was_synced(&directory);
    let sender = SENDER.open(root, None).await?;
    sender.send("work", "waiting").await?;
    sender.close().await
}

/// Both crash once the coordinator has committed, and before the holder has heard.
async fn commit_halfway(root: &Path) -> Result<()> {
    let holder = HOLDER.open(root, None).await?;
    holder.send("topic:news", "owed").await?;
    holder.send("orders", "paid").await?;

    let coordinator = COORDINATOR.open(root, Some(&holder)).await?;
    let mut session = coordinator.connection.create_session(AckMode::Transacted).await?;
    let invoices = session.create_producer(&Destination::queue("invoices")?).await?;
    let mut orders = session.create_consumer(Source::queue("orders")?).await?;
    soon(orders.receive()).await?;
    invoices.send(Message::text("invoice")).await?;
    session.commit().await?;
    coordinator.close().await?;
    holder.close().await?;

    crash_after(&root.join(HOLDER.name), b"pin/");
    crash_after(&root.join(COORDINATOR.name), b"committed/");
    Ok(())
}

/// Undoes every batch after the first that has this note.
fn crash_after(directory: &Path, note: &[u8]) {
    edit_journal(directory, |bytes| {
        let noted = bytes.windows(note.len()).position(|window| window == note).unwrap();
        let mut sectors = (noted.next_multiple_of(SECTOR_BYTES)..).step_by(SECTOR_BYTES);
        let next_batch = sectors.find(|at| bytes[*at..].starts_with(b"JMSB")).unwrap();
        bytes.truncate(next_batch);
    });
}
