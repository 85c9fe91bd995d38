//! An operator's commands.

mod bulk;
mod connections;
mod settings;
mod stats;

use std::path::PathBuf;

use clap::Subcommand;
use jms_api::backend::Backups;
use jms_api::{Admin, Progress};
use jms_engine::maintenance::StoreBackups;

use self::bulk::{Action, Selecting};
pub(super) use self::stats::{describe_backoff, subscription_id};
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::output::print;
use crate::progress::{Gauge, shown};
use crate::provider::{Provider, opening_failure};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show each queue and subscription: depth, in flight, retries, consumers and settings
    Stats(stats::Arguments),
    /// Discard a queue's messages
    Purge {
        /// queue:NAME, or a bare name
        queue: String,
        #[command(flatten)]
        selecting: Selecting,
    },
    /// Move a queue's messages to a queue or a topic, in transactions
    Move {
        /// queue:NAME, or a bare name
        from: String,
        /// queue:NAME or topic:NAME
        to: String,
        #[command(flatten)]
        selecting: Selecting,
    },
    /// Send dead letters back to where each came from, with a fresh count
    Redrive {
        /// The dead-letter queue, such as DLQ.orders
        queue: String,
        #[command(flatten)]
        selecting: Selecting,
    },
    /// End the wait of messages that are backing off or snoozed
    Retry {
        /// queue:NAME, or a bare name
        queue: String,
        #[command(flatten)]
        selecting: Selecting,
    },
    /// Show each connection to the provider, with what it holds
    Connections {
        /// Print one line of JSON: an array with an object for each connection
        #[arg(long)]
        json: bool,
    },
    /// Close a connection, so that what it holds is delivered again
    Disconnect {
        /// Its id, as `jms connections` shows it
        id: u64,
    },
    /// Hold delivery from a queue, or from a topic's subscriptions; sends go on
    Pause {
        /// queue:NAME or topic:NAME
        #[arg(value_name = "DEST")]
        destination: String,
    },
    /// Release delivery that was paused
    Resume {
        /// queue:NAME or topic:NAME
        #[arg(value_name = "DEST")]
        destination: String,
    },
    /// Remove a queue, or a topic's past and its durable subscriptions, with their messages
    Delete {
        /// queue:NAME or topic:NAME
        #[arg(value_name = "DEST")]
        destination: String,
    },
    /// Copy a store consistently, whether or not it is in use
    Backup {
        /// A new or empty directory
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
}

impl Command {
    pub(crate) async fn run(self, provider: &Provider, interrupt: &Interrupt) -> Result<()> {
        let (source, action) = match self {
            Self::Stats(arguments) => return stats::run(arguments, provider, interrupt).await,
            Self::Pause { destination } => {
                return set_paused(&destination, true, provider, interrupt).await;
            }
            Self::Resume { destination } => {
                return set_paused(&destination, false, provider, interrupt).await;
            }
            Self::Connections { json } => {
                let list = async |admin: &dyn Admin| {
                    interrupt.or_give_up(connections::list(admin, json)).await?
                };
                return print(
                    with_admin(&provider.looking_at_the_store()?, list).await?,
                    interrupt,
                )
                .await;
            }
            Self::Disconnect { id } => {
                let close = async |admin: &dyn Admin| {
                    interrupt.or_give_up(connections::close(admin, id)).await?
                };
                return print(with_admin(provider, close).await?, interrupt).await;
            }
            Self::Retry { queue, selecting } => (queue, Action::Retry(selecting)),
            Self::Backup { directory } => return back_up(directory, provider, interrupt).await,
            Self::Purge { queue, selecting } => (queue, Action::Purge(selecting)),
            Self::Move { from, to, selecting } => {
                (from, Action::Move(provider.destination(&to)?, selecting))
            }
            Self::Redrive { queue, selecting } => (queue, Action::Redrive(selecting)),
            Self::Delete { destination } => (destination, Action::Delete),
        };
        bulk::run(&provider.destination(&source)?, action, provider, interrupt).await
    }
}

/// As [`Provider::with_connection`], but a mistyped path does not become a new, empty store.
async fn with_admin<T>(
    provider: &Provider,
    work: impl AsyncFnOnce(&dyn Admin) -> Result<T>,
) -> Result<T> {
    provider.require_store()?;
    provider.with_connection(None, async |connection| work(&*connection.admin()).await).await
}

async fn set_paused(
    name: &str,
    is_paused: bool,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    let destination = provider.destination(name)?;
    with_admin(provider, async |admin| {
        let setting =
            if is_paused { admin.pause(&destination) } else { admin.resume(&destination) };
        Ok(interrupt.or_give_up(setting).await??)
    })
    .await?;
    print(format!("{} {destination}", if is_paused { "paused" } else { "resumed" }), interrupt)
        .await
}

/// It reads the files, so it needs no connection, and works beside a running peer too.
async fn back_up(target: PathBuf, provider: &Provider, interrupt: &Interrupt) -> Result<()> {
    let (store, progress) = (StoreBackups::new(&provider.directory()?), Progress::new());
    let (to, reported) = (target.clone(), progress.clone());
    let copying = tokio::task::spawn_blocking(move || store.back_up(&to, &reported));
    let copying = shown(&progress, Gauge::Bytes, copying);
    let copied = interrupt.relayed(&progress, copying).await.map_err(Failure::failed)?;
    let bytes = bytesize::ByteSize(copied.map_err(opening_failure)?);
    print(format!("copied and verified {bytes} in {}", target.display()), interrupt).await
}
