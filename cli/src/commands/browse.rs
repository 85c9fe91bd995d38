//! `jms browse`.

use std::time::Duration;

use clap::Args;
use jms_api::property_names::{LAST_ERROR, NEXT_ATTEMPT};
use jms_api::{AckMode, BrowseOptions, Browser, Connection, Destination, ReceivedMessage};
use jms_core::internal::epoch_millis;

use super::operations::describe_backoff;
use super::receive::Printing;
use crate::diagnostics;
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::output::{Output, Unwritten};
use crate::provider::Provider;

// A browse ends with its queue and never idles; it takes the flag so that it can stand in for
// `receive`.
#[derive(Args)]
#[command(mut_arg("idle", |idle| idle.hide(true)))]
pub(crate) struct Arguments {
    /// queue:NAME, or a bare name
    queue: String,

    /// Show only the messages for which this condition is true
    #[arg(long, allow_hyphen_values = true)]
    selector: Option<String>,

    /// Also show delayed messages and those in flight. --jsonl then gives each one's JMSXState and
    /// JMS_Holder, and for one that has failed, its JMS_LastError and JMS_NextAttempt
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    printing: Printing,
}

pub(super) async fn run(
    Arguments { queue, selector, all, printing }: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    let options = selector.into_iter().fold(BrowseOptions::new(), BrowseOptions::selector);
    let options = if all { options.operator_view() } else { options };
    let queue = provider.destination(&queue)?;
    let visitor = provider.visiting_peer()?;
    let provider = visitor.as_ref().map_or(provider, |(visitor, _directory)| visitor);
    visitor.is_none().then(|| provider.require_store()).transpose()?;
    provider
        .looking()
        .with_connection(None, async |connection| {
            let session = interrupt.or_give_up(connection.create_session(AckMode::Auto)).await??;
            let mut browser =
                interrupt.or_give_up(session.create_browser_with(&queue, options)).await??;
            let mut output = Output::new(interrupt);
            let scan = print_all(&mut *browser, &printing, &mut output, interrupt).await;
            let flushed = output.flush().await;
            if let (Ok(Some(shown)), Ok(()), false) = (&scan, &flushed, all) {
                let telling = tell_what_is_left_out(&queue, *shown, connection);
                interrupt.unless_requested(telling).await;
            }
            scan.and(flushed.or_else(unless_closed))
        })
        .await
}

/// Gives the number of messages, if it came to the queue's end.
async fn print_all(
    browser: &mut dyn Browser,
    printing: &Printing,
    output: &mut Output,
    interrupt: &Interrupt,
) -> Result<Option<u64>> {
    for shown in 0..printing.count.unwrap_or(usize::MAX) {
        let next = interrupt.unless_requested(browser.next());
        match output.flush_unless_ready(next).await {
            Ok(next) => match next.ok_or_else(Failure::interrupted)?? {
                Some(message) => {
                    if !printing.jsonl {
                        tell_of_backoff(&message);
                    }
                    output.message(&message, printing.form())?;
                }
                None => return Ok(Some(shown as u64)),
            },
            Err(unwritten) => return unless_closed(unwritten).map(|()| None),
        }
    }
    Ok(None)
}

/// Only a browse with `--all` is told of one. Standard output has no room for it beside a bare body.
fn tell_of_backoff(message: &ReceivedMessage) {
    let Ok(Some(next)) = message.property::<i64>(NEXT_ATTEMPT) else { return };
    let wait = Duration::from_millis(next.unsigned_abs().saturating_sub(epoch_millis()));
    let error = message.property::<String>(LAST_ERROR).unwrap_or_default();
    let backoff = describe_backoff(wait, error.as_deref());
    diagnostics::say(format_args!("{} is backing off; {backoff}", message.message_id()));
}

/// A reader that has had enough is no failure, but a dump that a signal has cut short is.
fn unless_closed(unwritten: Unwritten) -> Result<()> {
    match unwritten {
        Unwritten::Closed => Ok(()),
        _ => Err(unwritten.into()),
    }
}

async fn tell_what_is_left_out(queue: &Destination, shown: u64, connection: &dyn Connection) {
    // Not every provider has statistics.
    let all = connection.admin().stats().await.unwrap_or_default();
    let Some(stats) = all.iter().find(|one| one.destination == *queue) else { return };
    let aside = stats.delayed + stats.in_flight;
    let left_out = aside.min(stats.depth.saturating_sub(shown));
    if left_out > 0 {
        diagnostics::say(format_args!(
            "warning: passed over {}: delayed or in flight; --all shows those too",
            diagnostics::messages(left_out)
        ));
    }
}
