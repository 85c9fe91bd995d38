//! `jms send`.

mod outbox;
mod pipelined;
mod source;
mod tally;
mod transacted;

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;

use clap::Args;
use jms_api::AckMode;

use self::outbox::{Outbox, Settings};
use self::source::Source;
use self::tally::Tally;
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::progress::{Gauge, shown};
use crate::provider::Provider;
use crate::{diagnostics, holdings};

#[derive(Args)]
#[command(override_usage = "jms send [OPTIONS] <DEST> <TEXT...|--lines|--jsonl|--file <PATH>>")]
pub(crate) struct Arguments {
    /// queue:NAME or topic:NAME; a bare name is a queue
    #[arg(value_name = "DEST")]
    destination: String,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    settings: Settings,

    /// Send in transactions, and commit after every N messages and at the end
    #[arg(long, value_name = "N")]
    transaction: Option<NonZeroUsize>,

    /// Print each message's id, in input order, once it is confirmed
    #[arg(long)]
    print_ids: bool,
}

pub(super) async fn run(
    arguments: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    if !provider.has_scheme("multicast") {
        return send(arguments, provider, interrupt).await;
    }
    let destination = provider.destination(&arguments.destination)?;
    let peer = provider.with_peer(async |_| send(arguments, provider, interrupt).await).await?;
    holdings::check_none_for(&peer, &destination)
}

async fn send(
    Arguments { destination, source, settings, transaction, print_ids }: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    let destination = provider.destination(&destination)?;
    if print_ids && transaction.is_some() && settings.dedup_id.is_some() {
        return Err(Failure::bad_input(
            "a commit does not tell which of its messages were duplicates, so their ids would be \
             wrong; leave out --print-ids, --transaction or --dedup-id",
        ));
    }
    if settings.non_persistent && provider.has_scheme("file") {
        diagnostics::say(
            "warning: non-persistent messages last only while the process that owns the store runs, \
             which is this command unless another had it open",
        );
    }
    // Ids on the screen show the progress themselves.
    let has_spinner = source.is_bulk() && !(print_ids && io::stdout().is_terminal());
    let mode = if transaction.is_some() { AckMode::Transacted } else { AckMode::Auto };
    provider
        .with_connection(None, async |connection| {
            let mut session = interrupt.or_give_up(connection.create_session(mode)).await??;
            let producer = interrupt.or_give_up(session.create_producer(&destination)).await??;
            let input = source.open(provider.max_message_bytes()?)?;
            let mut outbox = Outbox::new(input, producer, destination, settings)?;
            let mut tally = Tally::new(print_ids, interrupt);
            let progress = tally.progress.clone();
            let sending = async {
                match transaction {
                    None => pipelined::send_all(&mut outbox, &mut tally, interrupt).await,
                    Some(size) => {
                        transacted::send_all(
                            &mut outbox,
                            &mut *session,
                            size,
                            &mut tally,
                            interrupt,
                        )
                        .await
                    }
                }
            };
            let outcome = if has_spinner {
                shown(&progress, Gauge::Sent, sending).await
            } else {
                sending.await
            };
            tally.conclude(outcome)
        })
        .await
}
