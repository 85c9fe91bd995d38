//! Sending without transactions: one half starts sends while the other confirms them in order.

use jms_api::Completion;
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::outbox::Outbox;
use super::tally::Tally;
use crate::failure::{Failure, Result};
use crate::input::Place;
use crate::interrupt::Interrupt;

/// About as many small messages as the default send window holds.
const MOST_UNCONFIRMED: usize = 16_384;

type Started = (Place, Completion);

pub(super) async fn send_all(
    outbox: &mut Outbox<'_>,
    tally: &mut Tally,
    interrupt: &Interrupt,
) -> Result<()> {
    let (sender, receiver) = mpsc::channel(MOST_UNCONFIRMED);
    let starting = async move {
        tokio::select! {
            biased;
            () = interrupt.requested() => Err(Failure::interrupted()),
            () = sender.closed() => Ok(()),
            outcome = start_all(outbox, &sender) => outcome,
        }
    };
    let (started, confirmed) = tokio::join!(starting, confirm_all(receiver, tally));
    // A send that failed is earlier in the input than whatever ended the starting.
    confirmed.and(started)
}

async fn start_all(outbox: &mut Outbox<'_>, sender: &Sender<Started>) -> Result<()> {
    // Reserving first means that every send that starts is counted.
    while let Ok(slot) = sender.reserve().await
        && let Some(started) = outbox.start_next().await?
    {
        slot.send(started);
    }
    Ok(())
}

async fn confirm_all(mut receiver: Receiver<Started>, tally: &mut Tally) -> Result<()> {
    let mut current = None;
    let outcome = confirm_until_failure(&mut receiver, &mut current, tally).await;
    receiver.close();
    let flushed = tally.ids.flush().await;
    while let Some((_, completion)) = match current.take() {
        None => receiver.recv().await,
        unfinished => unfinished,
    } {
        if completion.await.is_ok() {
            tally.confirm_after_failure();
        }
    }
    outcome.and(flushed.map_err(Failure::from))
}

/// If the output fails, the send that was being waited for is left in `current`.
async fn confirm_until_failure(
    receiver: &mut Receiver<Started>,
    current: &mut Option<Started>,
    tally: &mut Tally,
) -> Result<()> {
    while let Some(started) = tally.ids.flush_unless_ready(receiver.recv()).await? {
        let (place, completion) = current.insert(started);
        let (place, confirmation) = (*place, tally.ids.flush_unless_ready(completion).await?);
        *current = None;
        tally.confirm(&confirmation.map_err(|error| Failure::from(error).at(place))?);
    }
    Ok(())
}
