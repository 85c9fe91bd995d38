//! Sending in transactions. Only what is committed is counted, and closing rolls back the rest.

use std::num::NonZeroUsize;

use jms_api::{Receipt, Session};

use super::outbox::Outbox;
use super::tally::Tally;
use crate::failure::{Failure, Result};
use crate::input::Place;
use crate::interrupt::Interrupt;

pub(super) async fn send_all(
    outbox: &mut Outbox,
    session: &mut dyn Session,
    size: NonZeroUsize,
    tally: &mut Tally,
    interrupt: &Interrupt,
) -> Result<()> {
    loop {
        let sends = interrupt.unless_requested(fill(outbox, size)).await;
        let sends = sends.ok_or_else(Failure::interrupted)??;
        let Some((first, _)) = sends.first() else { return Ok(()) };
        session.commit().await.map_err(|error| {
            Failure::from(error).at(format_args!("the transaction that begins at {first}"))
        })?;
        sends.iter().for_each(|(_, receipt)| tally.confirm(receipt));
        tally.ids.flush().await?;
    }
}

async fn fill(outbox: &mut Outbox, size: NonZeroUsize) -> Result<Vec<(Place, Receipt)>> {
    let mut sends = Vec::new();
    while sends.len() < size.get()
        && let Some((place, completion)) = outbox.start_next().await?
    {
        sends.push((place, completion.await.map_err(|error| Failure::from(error).at(place))?));
    }
    Ok(sends)
}
