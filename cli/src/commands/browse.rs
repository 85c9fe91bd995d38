//! `jms browse`.

use std::collections::HashSet;
use std::time::Duration;

use clap::Args;
use jms_api::property_names::{LAST_ERROR, NEXT_ATTEMPT};
use jms_api::{
    AckMode, BrowseOptions, Browser, Connection, Destination, MessageId, ReceivedMessage,
};
use jms_core::internal::epoch_millis;

use super::operations::{describe_backoff, subscription_id};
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
    /// queue:NAME or a bare name, or topic:NAME with --subscription or --retained
    queue: String,

    /// Show the messages of this subscription to the topic, by its name or id
    #[arg(long, value_name = "NAME")]
    subscription: Option<String>,

    /// Show the messages that the topic retains
    #[arg(long, conflicts_with_all = ["subscription", "all"])]
    retained: bool,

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
    Arguments { queue, subscription, retained, selector, all, printing }: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    let options = selector.into_iter().fold(BrowseOptions::new(), BrowseOptions::selector);
    let options = if all { options.operator_view() } else { options };
    let options = if retained { options.retained() } else { options };
    let queue = provider.destination(&queue)?;
    let visitor = provider.visiting_peer()?;
    let own = provider.looking_at_the_store();
    let own = if visitor.is_some() { own.ok() } else { Some(own?) };
    let left = printing.count.unwrap_or(usize::MAX);
    let mut listing = Listing {
        queue,
        subscription,
        options,
        is_whole: all || retained,
        printing,
        left,
        interrupt,
    };

    // A peer that is running shows what is in its directory a second time.
    let mut stored = HashSet::new();
    if let Some(own) = own {
        let note = |id: &MessageId| {
            stored.extend(visitor.is_some().then(|| id.clone()));
            true
        };
        listing.show(&own, note).await?;
    }
    match visitor.filter(|_| listing.left > 0) {
        Some((visitor, _directory)) => listing.show(&visitor, |id| !stored.contains(id)).await,
        None => Ok(()),
    }
}

struct Listing<'a> {
    queue: Destination,
    subscription: Option<String>,
    options: BrowseOptions,
    is_whole: bool,
    printing: Printing,
    /// How many more messages are wanted.
    left: usize,
    interrupt: &'a Interrupt,
}

impl Listing<'_> {
    async fn show(
        &mut self,
        provider: &Provider,
        is_new: impl FnMut(&MessageId) -> bool,
    ) -> Result<()> {
        let (interrupt, queue) = (self.interrupt, self.queue.clone());
        let work = async |connection: &dyn Connection| {
            let session = interrupt.or_give_up(connection.create_session(AckMode::Auto)).await??;
            let id = match &self.subscription {
                Some(name) => Some(
                    interrupt
                        .or_give_up(subscription_id(&*connection.admin(), &queue, name))
                        .await??,
                ),
                None => None,
            };
            let options = id.into_iter().fold(self.options.clone(), BrowseOptions::subscription);
            let opening = session.create_browser_with(&queue, options);
            let mut browser = interrupt.or_give_up(opening).await??;
            let mut output = Output::new(interrupt);
            let scan = self.print_all(&mut *browser, &mut output, is_new).await;
            let flushed = output.flush().await;
            match (&scan, &flushed) {
                (Ok(Some(_)), Ok(())) if self.is_whole => {}
                (Ok(Some(shown)), Ok(())) => {
                    let telling = tell_what_is_left_out(&queue, id, *shown, connection);
                    interrupt.unless_requested(telling).await;
                }
                _ => self.left = 0,
            }
            scan.and(flushed.or_else(unless_closed))
        };
        provider.with_connection(None, work).await
    }

    /// Gives the number of messages, if it came to the queue's end.
    async fn print_all(
        &mut self,
        browser: &mut dyn Browser,
        output: &mut Output,
        mut is_new: impl FnMut(&MessageId) -> bool,
    ) -> Result<Option<u64>> {
        let mut shown = 0;
        while self.left > 0 {
            let next = self.interrupt.unless_requested(browser.next());
            let next = match output.flush_unless_ready(next).await {
                Ok(next) => next.ok_or_else(Failure::interrupted)??,
                Err(unwritten) => return unless_closed(unwritten).map(|()| None),
            };
            let Some(message) = next else { return Ok(Some(shown)) };
            if is_new(message.message_id()) {
                if !self.printing.jsonl {
                    tell_of_backoff(&message);
                }
                output.message(&message, self.printing.form())?;
                (shown, self.left) = (shown + 1, self.left - 1);
            }
        }
        Ok(None)
    }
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

async fn tell_what_is_left_out(
    queue: &Destination,
    subscription: Option<u64>,
    shown: u64,
    connection: &dyn Connection,
) {
    // Not every provider has statistics.
    let all = connection.admin().stats().await.unwrap_or_default();
    let Some(stats) =
        all.iter().find(|one| one.destination == *queue && one.subscription_id == subscription)
    else {
        return;
    };
    let aside = stats.delayed + stats.in_flight;
    let left_out = aside.min(stats.depth.saturating_sub(shown));
    if left_out > 0 {
        diagnostics::say(format_args!(
            "warning: passed over {}: delayed or in flight; --all shows those too",
            diagnostics::messages(left_out)
        ));
    }
}
