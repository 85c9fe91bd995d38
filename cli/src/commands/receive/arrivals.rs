//! Waiting for messages, until `--count`, `--idle` or a signal ends the command.

use std::time::Duration;

use futures::StreamExt;
use jms_api::{ConnectionEvent, Consumer, Delivery, Events};

use super::Printing;
use crate::diagnostics::{self, messages};
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;

/// How long one wait lasts when nothing limits it.
const LONG_WAIT: Duration = Duration::from_secs(3600);

pub(super) struct Arrivals {
    consumer: Box<dyn Consumer>,
    events: Events,
    interrupt: Interrupt,
    idle: Option<Duration>,
    remaining: Option<usize>,
    is_provider_away: bool,
}

impl Arrivals {
    pub(super) fn new(
        consumer: Box<dyn Consumer>,
        events: Events,
        &Printing { idle, count: remaining, .. }: &Printing,
        interrupt: &Interrupt,
    ) -> Self {
        let interrupt = interrupt.clone();
        Self { consumer, events, interrupt, idle, remaining, is_provider_away: false }
    }

    /// From one to `most` messages, or `None` when the command is to end.
    pub(super) async fn next(&mut self, most: usize) -> Result<Option<Vec<Delivery>>> {
        let most = self.remaining.map_or(most, |remaining| remaining.min(most));
        if most == 0 {
            return Ok(None);
        }
        loop {
            let idle = self.idle.filter(|_| !self.is_provider_away);
            let batch = tokio::select! {
                biased;
                () = self.interrupt.requested() => break,
                // The idle time begins anew.
                is_away = next_break_or_return(&mut self.events) => {
                    self.is_provider_away = is_away;
                    continue;
                }
                batch = receive(&mut *self.consumer, most, idle.unwrap_or(LONG_WAIT)) => batch?,
            };
            if !batch.is_empty() {
                return Ok(Some(batch));
            }
            if idle.is_some() {
                self.tell_what_is_left().await;
                break;
            }
        }
        Ok(None)
    }

    /// Counts messages against `--count`.
    pub(super) fn count(&mut self, messages: usize) {
        self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(messages));
    }

    async fn tell_what_is_left(&self) {
        let source = self.consumer.source();
        // A backlog counts what a selector leaves out too, and not every provider measures one.
        if source.selector_text().is_none()
            && let Some(Ok(backlog)) =
                self.interrupt.unless_requested(self.consumer.backlog()).await
            && backlog.messages > 0
        {
            diagnostics::say(format_args!(
                "warning: left {} in {}: delayed, backing off, paused, over a limit or with other consumers",
                messages(backlog.messages),
                source.destination()
            ));
        }
    }
}

/// The batch is empty only if the provider has said that it has nothing.
async fn receive(
    consumer: &mut dyn Consumer,
    most: usize,
    wait: Duration,
) -> Result<Vec<Delivery>> {
    let closed = || Failure::failed("the provider closed the consumer");
    let batch = consumer.receive_batch(most, wait).await?.ok_or_else(closed)?;
    if !batch.is_empty() || wait.is_zero() {
        return Ok(batch);
    }
    // A wait also ends when the provider is silent. This call needs its answer.
    consumer.receive_batch(most, Duration::ZERO).await?.ok_or_else(closed)
}

/// True for a break of the connection, and false for its return.
async fn next_break_or_return(events: &mut Events) -> bool {
    while let Some(event) = events.next().await {
        match event {
            ConnectionEvent::Interrupted(cause) => {
                diagnostics::say(format_args!("warning: waiting for the provider: {cause}"));
                return true;
            }
            // A return may be among the events that were missed.
            ConnectionEvent::Restored | ConnectionEvent::Missed(_) => return false,
            ConnectionEvent::PeerLost(peer) => diagnostics::say(format_args!(
                "warning: the peer {peer} was lost; what it had not stored for this receiver is missed"
            )),
            _ => {}
        }
    }
    std::future::pending().await
}
