//! `jms receive`.

mod arrivals;
mod exec;
#[cfg(target_os = "linux")]
mod pipe;
mod print;

use std::time::Duration;

use clap::Args;
use jms_api::{AckMode, Capability, ErrorKind, RedeliveryPolicy, Session, Start};

use self::arrivals::Arrivals;
use crate::failure::Result;
use crate::interrupt::Interrupt;
use crate::output::Form;
use crate::provider::Provider;
use crate::{diagnostics, options, subscription};

#[derive(Args)]
pub(crate) struct Arguments {
    /// queue:NAME or topic:NAME; a bare name is a queue
    #[arg(value_name = "DEST")]
    destination: String,

    /// Take only the messages for which this condition is true
    #[arg(long, allow_hyphen_values = true, value_parser = options::not_blank)]
    selector: Option<String>,

    /// Read this durable subscription. One that exists keeps its selector, and is never replaced
    #[arg(long, value_name = "NAME")]
    durable: Option<String>,

    /// Compete with others for this subscription; with --durable, give both the same name
    #[arg(long, value_name = "NAME")]
    shared: Option<String>,

    /// Begin a new subscription in a retained topic's past: start, last, a time, an age such as 2h,
    /// or the id of the message before the first
    #[arg(long, value_name = "WHERE", value_parser = options::start)]
    from: Option<Start>,

    /// Run this shell command for each message, and acknowledge the message only if it succeeds.
    /// It gets the body on standard input, and headers and properties in JMS_* variables
    #[arg(long, value_name = "CMD", value_parser = options::not_blank)]
    exec: Option<String>,

    #[command(flatten)]
    printing: Printing,
}

/// What `receive` and `browse` print, and when they stop.
#[derive(Args)]
pub(super) struct Printing {
    /// Print each whole message as a JSON line, and not only its body
    #[arg(long)]
    pub(super) jsonl: bool,

    /// Print no newline after a body
    #[arg(long, conflicts_with = "jsonl")]
    raw: bool,

    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    pub(super) count: Option<usize>,

    /// Stop once the provider has had no message for this long, such as 500ms or 2s
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    idle: Option<Duration>,
}

impl Printing {
    pub(super) fn form(&self) -> Form {
        match self {
            Self { jsonl: true, .. } => Form::Json,
            Self { raw: true, .. } => Form::Raw,
            Self { count: Some(1), .. } => Form::Alone,
            _ => Form::Line,
        }
    }
}

pub(super) async fn run(
    Arguments { destination, selector, durable, shared, from, exec, printing }: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    let destination = provider.destination(&destination)?;
    let subscription = subscription::named(durable, shared)?;
    let client_id = subscription::default_client_id(subscription.as_ref());
    let mut source =
        subscription::source(&destination, subscription, selector, from)?.keep_existing();
    provider
        .with_connection(client_id, async |connection| {
            // Printing cannot fail because of a message, so a redelivery is never its fault.
            let offered = connection.metadata().capabilities();
            if exec.is_none() && offered.has(Capability::RedeliveryControl) {
                source = source.redelivery(RedeliveryPolicy::new().unlimited());
            }
            let events = connection.events();
            let mut session =
                interrupt.or_give_up(connection.create_session(AckMode::Client)).await??;
            let consumer = interrupt.or_give_up(session.create_consumer(source)).await??;
            diagnostics::say("ready");
            let (session, form) = (&mut *session, printing.form());
            let arrivals = Arrivals::new(consumer, events, &printing, interrupt);
            match exec {
                Some(line) => exec::run_for_all(&line, arrivals, session, form, interrupt).await,
                None => print::print_all(arrivals, session, form, interrupt).await,
            }
        })
        .await
}

async fn acknowledge(session: &mut dyn Session) -> Result<()> {
    unless_coming_again(session.acknowledge().await)
}

/// A message that the provider has taken back comes again, so the command goes on.
fn unless_coming_again(settled: jms_api::Result<()>) -> Result<()> {
    use ErrorKind::{DeadlineExceeded, Interrupted, PeerUnavailable};
    match settled {
        Err(error) if matches!(error.kind(), DeadlineExceeded | Interrupted | PeerUnavailable) => {
            diagnostics::say(format_args!("warning: {error}"));
            Ok(())
        }
        settled => Ok(settled?),
    }
}
