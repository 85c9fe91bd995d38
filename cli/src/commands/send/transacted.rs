//! Sending in transactions. Only what is committed is counted, and closing rolls back the rest.

use std::num::NonZeroUsize;

use jms_api::{Receipt, Session};

use super::outbox::Outbox;
use super::tally::Tally;
use crate::failure::{Failure, Result};
use crate::input::Place;
use crate::interrupt::Interrupt;

/// With no size given, a transaction takes the messages that are at hand, up to these bounds.
const MOST_MESSAGES: usize = 1024;
const MOST_BYTES: u64 = 4 << 20;

pub(super) async fn send_all(
    outbox: &mut Outbox<'_>,
    session: &mut dyn Session,
    size: Option<NonZeroUsize>,
    tally: &mut Tally,
    interrupt: &Interrupt,
) -> Result<()> {
    let already_sent = interrupt.unless_requested(outbox.resume(session)).await;
    tally.skip(already_sent.ok_or_else(Failure::interrupted)??).await?;
    loop {
        let sends = interrupt.unless_requested(fill(outbox, size)).await;
        let sends = sends.ok_or_else(Failure::interrupted)??;
        let Some((first, _)) = sends.first() else { return Ok(()) };
        let at_first =
            |failure: Failure| failure.at(format_args!("the transaction that begins at {first}"));
        outbox.commit(session).await.map_err(at_first)?;
        sends.iter().for_each(|(_, receipt)| tally.confirm(receipt));
        tally.ids.flush().await?;
    }
}

async fn fill(
    outbox: &mut Outbox<'_>,
    size: Option<NonZeroUsize>,
) -> Result<Vec<(Place, Receipt)>> {
    let (mut sends, bytes_before) = (Vec::new(), outbox.started_bytes);
    while let Some((place, completion)) = outbox.start_next().await? {
        sends.push((place, completion.await.map_err(|error| Failure::from(error).at(place))?));
        let is_full = match size {
            Some(size) => sends.len() == size.get(),
            None => {
                sends.len() == MOST_MESSAGES
                    || outbox.started_bytes - bytes_before >= MOST_BYTES
                    || !outbox.has_more_at_hand()
            }
        };
        if is_full {
            break;
        }
    }
    Ok(sends)
}
