//! `jms send`.

mod checkpoint;
mod outbox;
mod pipelined;
mod source;
mod tally;
mod transacted;

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;

use clap::Args;
use jms_api::{AckMode, BrowseOptions, Connection, Destination, ErrorKind};

use self::outbox::{Outbox, Settings};
use self::source::Source;
use self::tally::Tally;
use crate::failure::Result;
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
    settings.check_lifetime()?;
    settings.check_count(source.known_count())?;
    if provider.has_scheme("mem") {
        diagnostics::say("warning: a mem: provider ends with this command, and its messages too");
    }
    // Ids on the screen show the progress themselves.
    let has_spinner = source.is_bulk() && !(print_ids && io::stdout().is_terminal());
    let is_transacted = transaction.is_some() || settings.dedup_id.is_some();
    let mode = if is_transacted { AckMode::Transacted } else { AckMode::Auto };
    provider
        .with_connection(None, async |connection| {
            let mut session = interrupt.or_give_up(connection.create_session(mode)).await??;
            let producer = interrupt.or_give_up(session.create_producer(&destination)).await??;
            // A message with a key goes to the subscriptions that there are when it is due.
            if settings.key.is_none() || settings.wait().is_none() {
                interrupt.or_give_up(warn_if_unheard(&destination, connection)).await?;
            }
            let input = source.open(provider.max_message_bytes()?)?;
            let store = provider.has_scheme("file").then_some(connection);
            let mut outbox = Outbox::new(input, producer, destination, settings, store)?;
            let mut tally = Tally::new(print_ids, interrupt);
            let progress = tally.progress.clone();
            let sending = async {
                if !is_transacted {
                    return pipelined::send_all(&mut outbox, &mut tally, interrupt).await;
                }
                transacted::send_all(&mut outbox, &mut *session, transaction, &mut tally, interrupt)
                    .await
            };
            let outcome = if has_spinner {
                shown(&progress, Gauge::Sent, sending).await
            } else {
                sending.await
            };
            tally.conclude(outcome).and(outbox.conclude())
        })
        .await
}

/// Unless it retains, a topic keeps nothing for subscribers that are yet to come.
async fn warn_if_unheard(destination: &Destination, connection: &dyn Connection) {
    // Not every provider has statistics.
    if destination.is_topic()
        && !destination.is_temporary()
        && !(connection.admin().settings().await)
            .is_ok_and(|settings| settings.policies.for_destination(destination).retains())
        && let Ok(all) = connection.admin().stats().await
        && !all.iter().any(|one| {
            one.is_outbound || one.subscription.is_some() && one.destination.matches(destination)
        })
        && may_view(destination, connection).await
    {
        diagnostics::say(format_args!(
            "warning: {destination} has no subscription, and nobody gets what is sent to it meanwhile"
        ));
    }
}

/// A server leaves out the statistics of what its user may not view.
async fn may_view(topic: &Destination, connection: &dyn Connection) -> bool {
    let page = connection.admin().browse(topic, BrowseOptions::new().retained(), 0, 1).await;
    !page.is_err_and(|error| error.kind() == ErrorKind::Security)
}
