//! `jms receive`.

use std::time::Duration;

use clap::Args;
use futures::StreamExt;
use jms_api::{
    AckMode, Capability, ConnectionEvent, Consumer, ErrorKind, Events, RedeliveryPolicy, Session,
};

use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::output::{Output, Unwritten};
use crate::provider::Provider;
use crate::{diagnostics, options, subscription};

/// Messages that share one acknowledgement, and so the most that a kill can repeat.
const BATCH_MESSAGES: usize = 1024;
/// How long one wait lasts when there is no `--idle`.
const LONG_WAIT: Duration = Duration::from_secs(3600);

#[derive(Args)]
pub(crate) struct Arguments {
    /// queue:NAME or topic:NAME; a bare name is a queue
    #[arg(value_name = "DEST")]
    destination: String,

    /// Take only the messages for which this condition is true
    #[arg(long, allow_hyphen_values = true)]
    selector: Option<String>,

    /// Read this durable subscription. One that exists keeps its selector, and is never replaced
    #[arg(long, value_name = "NAME")]
    durable: Option<String>,

    /// Compete with others for this subscription; with --durable, give both the same name
    #[arg(long, value_name = "NAME")]
    shared: Option<String>,

    #[command(flatten)]
    printing: Printing,
}

/// What `receive` and `browse` print, and when they stop.
#[derive(Args)]
pub(super) struct Printing {
    /// Print each whole message as a JSON line, and not only its body
    #[arg(long)]
    pub(super) jsonl: bool,

    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    pub(super) count: Option<usize>,

    /// Stop after this long without a message, such as 500ms or 2s
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    pub(super) idle: Option<Duration>,
}

pub(super) async fn run(
    Arguments { destination, selector, durable, shared, printing }: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    let destination = provider.destination(&destination)?;
    let subscription = subscription::named(durable, shared)?;
    let client_id = subscription::default_client_id(subscription.as_ref());
    let mut source = subscription::source(&destination, subscription, selector)?.keep_existing();
    provider
        .with_connection(client_id, async |connection| {
            // Printing cannot fail because of a message, so a redelivery is never its fault.
            if connection.metadata().capabilities().has(Capability::RedeliveryControl) {
                source = source.redelivery(RedeliveryPolicy::new().unlimited());
            }
            let mut session =
                interrupt.or_give_up(connection.create_session(AckMode::Client)).await??;
            let mut consumer = interrupt.or_give_up(session.create_consumer(source)).await??;
            diagnostics::say("ready");
            tokio::spawn(warn_of_lost_peers(connection.events()));
            print_all(&mut *session, &mut *consumer, &printing, interrupt).await
        })
        .await
}

async fn warn_of_lost_peers(mut events: Events) {
    while let Some(event) = events.next().await {
        if let ConnectionEvent::PeerLost(peer) = event {
            diagnostics::say(format_args!(
                "warning: the peer {peer} was lost; what it had not stored for this receiver is missed"
            ));
        }
    }
}

async fn print_all(
    session: &mut dyn Session,
    consumer: &mut dyn Consumer,
    printing: &Printing,
    interrupt: &Interrupt,
) -> Result<()> {
    let mut output = Output::new(interrupt);
    let mut remaining = printing.count;
    while remaining != Some(0) {
        let wanted = remaining.map_or(BATCH_MESSAGES, |count| count.min(BATCH_MESSAGES));
        let batch = consumer.receive_batch(wanted, printing.idle.unwrap_or(LONG_WAIT));
        let Some(batch) = interrupt.unless_requested(batch).await else { break };
        let batch = batch?.ok_or_else(|| Failure::failed("the provider closed the consumer"))?;
        if batch.is_empty() && printing.idle.is_some() {
            break;
        }
        batch.iter().try_for_each(|message| output.message(message, printing.jsonl))?;
        match output.flush().await {
            Ok(()) => match session.acknowledge().await {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::PeerUnavailable | ErrorKind::Interrupted
                    ) =>
                {
                    diagnostics::say(format_args!("warning: {error}"));
                }
                acknowledged => acknowledged?,
            },
            Err(Unwritten::Interrupted) => break,
            Err(unwritten) => {
                let note = "The messages that could not be printed will be delivered again.";
                return Err(Failure::from(unwritten).with_note(note));
            }
        }
        remaining = remaining.map(|count| count.saturating_sub(batch.len()));
    }
    Ok(())
}
