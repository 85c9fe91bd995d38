//! Printing messages. Only what has reached the reader is acknowledged, and what it cannot have
//! seen goes back with no attempt spent.

use std::time::{Duration, Instant};

use futures::future::join_all;
use jms_api::{Delivery, Session};

use super::arrivals::Arrivals;
#[cfg(target_os = "linux")]
use super::pipe::Pipe;
use super::{acknowledge, unless_coming_again};
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::output::{Form, Output, Unwritten};

/// Messages that share one acknowledgement, and so the most that a kill can repeat.
const LARGEST_BATCH: usize = 1024;
/// No other consumer can have what is held, so batches grow from one, and only while the reader
/// takes no longer than this over a message.
const QUICK: Duration = Duration::from_millis(1);

/// How far the printing of a batch came. The other messages have been given back.
struct Printed {
    messages: usize,
    ending: Result<(), Unwritten>,
}

pub(super) async fn print_all(
    mut arrivals: Arrivals,
    session: &mut dyn Session,
    form: Form,
    interrupt: &Interrupt,
) -> Result<()> {
    #[cfg(target_os = "linux")]
    let mut pipe = Pipe::of_stdout();
    let mut size = 1;
    while let Some(batch) = arrivals.next(size).await? {
        let (start, taken) = (Instant::now(), batch.len());
        #[cfg(target_os = "linux")]
        let printed = match &mut pipe {
            Some(pipe) => hand_over_each(batch, pipe, form, interrupt).await?,
            None => write_together(batch, form, interrupt).await?,
        };
        #[cfg(not(target_os = "linux"))]
        let printed = write_together(batch, form, interrupt).await?;
        size = match start.elapsed() > QUICK.saturating_mul(taken as u32) {
            true => size.div_ceil(2),
            false => (2 * taken).clamp(size, LARGEST_BATCH),
        };
        acknowledge(session).await?;
        arrivals.count(printed.messages);
        match printed.ending {
            Ok(()) | Err(Unwritten::Interrupted) => {}
            Err(unwritten) => {
                let note = "The messages that its reader did not get were given back.";
                return Err(Failure::from(unwritten).with_note(note));
            }
        }
    }
    Ok(())
}

/// For a file or a terminal, which has whatever was written to it.
async fn write_together(
    mut batch: Vec<Delivery>,
    form: Form,
    interrupt: &Interrupt,
) -> Result<Printed> {
    let (mut output, mut starts) = (Output::new(interrupt), Vec::new());
    for message in &batch {
        starts.push(output.buffered());
        output.message(message, form)?;
    }
    let ending = output.flush().await;
    if ending.is_err() {
        let reached = output.most_written();
        let unseen = batch.split_off(starts.partition_point(|start| *start < reached));
        settle_all(unseen, Delivery::release).await?;
        settle_all(batch.drain(..), Delivery::retry).await?;
    }
    Ok(Printed { messages: batch.len(), ending })
}

#[cfg(target_os = "linux")]
async fn hand_over_each(
    batch: Vec<Delivery>,
    pipe: &mut Pipe,
    form: Form,
    interrupt: &Interrupt,
) -> Result<Printed> {
    /// How long the rest of a batch waits for the reader before it goes back.
    const LONGEST_HOLD: Duration = Duration::from_millis(50);

    let mut printed = Printed { messages: 0, ending: Ok(()) };
    let (mut rest, mut bytes) = (batch.into_iter(), Vec::new());
    let mut held_too_long = std::pin::pin!(tokio::time::sleep(LONGEST_HOLD));
    let mut out_of_time = std::pin::pin!(Output::out_of_time(interrupt));
    while let Some(message) = rest.next() {
        bytes.clear();
        form.write(&mut bytes, &message)?;
        let handed = {
            let mut handing = std::pin::pin!(pipe.hand_over(&bytes));
            loop {
                tokio::select! {
                    biased;
                    handed = &mut handing => break handed,
                    () = &mut held_too_long, if rest.len() > 0 => {
                        settle_all(&mut rest, Delivery::release).await?;
                    }
                    () = &mut out_of_time => break Err(Unwritten::Interrupted),
                }
            }
        };
        if let Err(unwritten) = handed {
            settle_all(rest, Delivery::release).await?;
            let is_seen = pipe.may_be_seen(&unwritten);
            unless_coming_again(if is_seen {
                message.retry().await
            } else {
                message.release().await
            })?;
            return Ok(Printed { ending: Err(unwritten), ..printed });
        }
        printed.messages += 1;
    }
    Ok(printed)
}

async fn settle_all<F: Future<Output = jms_api::Result<()>>>(
    messages: impl IntoIterator<Item = Delivery>,
    settle: fn(Delivery) -> F,
) -> Result<()> {
    unless_coming_again(join_all(messages.into_iter().map(settle)).await.into_iter().collect())
}
