//! Bodies that carry their number, so that a loss, a repeat or a swap shows.

use jms_api::{Body, Message};

use crate::failure::{Failure, Result};

const LABEL_BYTES: usize = 8;
const PRODUCER_SHIFT: u32 = 56;
const LAST: u64 = 1 << (PRODUCER_SHIFT - 1);

/// A body's first bytes: its producer, whether it is that producer's last, and its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Label(u64);

pub(super) fn check_size(size: usize, limit: usize) -> Result<()> {
    if (LABEL_BYTES..=limit).contains(&size) {
        return Ok(());
    }
    Err(Failure::bad_input(format!("--size must be from {LABEL_BYTES} to {limit} bytes")))
}

impl Label {
    pub(super) fn new(producer: u8, number: u64) -> Self {
        Self((u64::from(producer) << PRODUCER_SHIFT) | (number % LAST))
    }

    pub(super) fn last_if(self, is_last: bool) -> Self {
        Self(self.0 | if is_last { LAST } else { 0 })
    }

    pub(super) fn message(self, size: usize) -> Message {
        let mut body = vec![b'x'; size];
        body[..LABEL_BYTES].copy_from_slice(&self.0.to_le_bytes());
        Message::bytes(body)
    }

    pub(super) fn of(body: &Body, size: usize) -> Result<Self> {
        let bytes = body.bytes().ok().filter(|bytes| bytes.len() == size);
        let label = bytes.and_then(|bytes| bytes.first_chunk()).ok_or_else(foreign)?;
        Ok(Self(u64::from_le_bytes(*label)))
    }

    pub(super) fn number(self) -> u64 {
        self.0 % LAST
    }
}

fn foreign() -> Failure {
    Failure::failed("a message is not one that this workload sent")
}

/// What one consumer must get next from each producer.
pub(super) struct Expected {
    next: Vec<u64>,
    step: u64,
    size: usize,
    unfinished: usize,
}

impl Expected {
    pub(super) fn new(producers: u8, first: u64, step: u64, size: usize) -> Self {
        Self { next: vec![first; producers.into()], step, size, unfinished: producers.into() }
    }

    pub(super) fn unfinished(&self) -> usize {
        self.unfinished
    }

    pub(super) fn is_finished(&self) -> bool {
        self.unfinished == 0
    }

    #[inline]
    pub(super) fn check(&mut self, body: &Body) -> Result<()> {
        let Label(label) = Label::of(body, self.size)?;
        let next = self.next.get_mut((label >> PRODUCER_SHIFT) as usize).ok_or_else(foreign)?;
        let number = label % LAST;
        if number != *next {
            let fault = if number < *next { "repeated" } else { "lost" };
            return Err(Failure::failed(format!(
                "a message was {fault} or is out of order: number {number} came, and {next} was due"
            )));
        }
        *next += self.step;
        self.unfinished = self.unfinished.saturating_sub(usize::from(label & LAST != 0));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(labels: &[Label]) -> Result<bool, String> {
        let mut expected = Expected::new(2, 5, 1, 16);
        let checked = labels.iter().try_for_each(|label| expected.check(label.message(16).body()));
        checked.map(|()| expected.is_finished()).map_err(|failure| failure.to_string())
    }

    #[test]
    fn producers_may_interleave_and_must_all_finish() {
        let (first, last) = (Label::new(0, 5), |producer, n| Label::new(producer, n).last_if(true));
        assert_eq!(outcome(&[first, last(1, 5)]), Ok(false));
        assert_eq!(outcome(&[first, last(1, 5), last(0, 6)]), Ok(true));
    }

    #[test]
    fn a_loss_a_repeat_and_a_stranger_fail() {
        let after_the_first = |label| outcome(&[Label::new(0, 5), label]).unwrap_err();
        assert!(after_the_first(Label::new(0, 7)).contains("lost"));
        assert!(after_the_first(Label::new(0, 5)).contains("repeated"));
        assert!(after_the_first(Label::new(2, 5)).contains("not one"));
    }
}
