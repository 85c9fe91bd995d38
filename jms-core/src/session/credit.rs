//! When a non-persistent send across a wire may return ahead of its confirmation.
//!
//! A producer waits for each confirmation until it has shown that it streams. It then asks how much
//! room its destination has, and stays within that. So a send that goes ahead is refused only if
//! another producer has taken the room, or the connection breaks.

use parking_lot::Mutex;

use crate::seam::Credit;

/// A stream is this many sends, none of them more than `LONGEST_GAP_MILLIS` after the one before.
const STREAM: u64 = 64;
const LONGEST_GAP_MILLIS: u64 = 50;
/// Enough to cover a round trip, and little enough that a close does not wait long.
const MOST: Credit = Credit { messages: 2048, bytes: 2 << 20 };

/// How much a stream has sent.
#[derive(Clone, Copy, Default)]
pub(crate) struct Position {
    stream: u64,
    messages: u64,
    bytes: u64,
}

/// What to do with a send.
pub(crate) struct Terms {
    pub(crate) goes_ahead: bool,
    /// If it is to ask for credit, what that credit will count from.
    pub(crate) asks_at: Option<Position>,
}

#[derive(Default)]
pub(crate) struct ProducerCredit(Mutex<State>);

#[derive(Default)]
struct State {
    sent: Position,
    /// How far the stream may go ahead, and from where on it asks for more.
    limit: Position,
    renewal: Position,
    is_asking: bool,
    last_sent_at: u64,
}

impl Position {
    fn is_before(self, other: Self) -> bool {
        self.messages < other.messages && self.bytes < other.bytes
    }

    fn plus(self, messages: u32, bytes: u32) -> Self {
        let (messages, bytes) =
            (self.messages + u64::from(messages), self.bytes + u64::from(bytes));
        Self { messages, bytes, ..self }
    }
}

impl State {
    fn end_stream(&mut self) {
        let sent = Position { stream: self.sent.stream + 1, ..Position::default() };
        *self = Self { sent, ..Self::default() };
    }
}

impl ProducerCredit {
    pub(crate) fn spend(&self, bytes: usize, now: u64) -> Terms {
        let state = &mut *self.0.lock();
        if now.abs_diff(state.last_sent_at) > LONGEST_GAP_MILLIS {
            state.end_stream();
        }
        let goes_ahead = state.sent.is_before(state.limit);
        state.sent = state.sent.plus(1, u32::try_from(bytes).unwrap_or(u32::MAX));
        state.last_sent_at = now;
        let is_due = state.sent.messages >= STREAM && !state.sent.is_before(state.renewal);
        let asks = is_due && !std::mem::replace(&mut state.is_asking, true);
        Terms { goes_ahead, asks_at: asks.then_some(state.sent) }
    }

    pub(crate) fn grant(&self, at: Position, credit: Credit) {
        let state = &mut *self.0.lock();
        if at.stream == state.sent.stream {
            let (messages, bytes) =
                (credit.messages.min(MOST.messages), credit.bytes.min(MOST.bytes));
            (state.limit, state.renewal) =
                (at.plus(messages, bytes), at.plus(messages / 4, bytes / 4));
            state.is_asking = false;
        }
    }

    /// After a refusal, sends wait for their confirmations again.
    pub(crate) fn revoke(&self) {
        self.0.lock().end_stream();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Answers each request at once with this room, and gives which sends went ahead.
    fn ahead(credit: &ProducerCredit, times: impl Iterator<Item = u64>, room: u32) -> Vec<bool> {
        let send = |now| {
            let Terms { goes_ahead, asks_at } = credit.spend(100, now);
            asks_at.inspect(|at| credit.grant(*at, Credit { messages: room, bytes: u32::MAX }));
            goes_ahead
        };
        times.map(send).collect()
    }

    #[test]
    fn only_a_stream_goes_ahead_and_only_into_room() {
        let (credit, start) = (ProducerCredit::default(), 1_000_000);
        let quick = ahead(&credit, start..start + 500, 10);
        assert_eq!(quick.iter().position(|ahead| *ahead), Some(STREAM as usize));
        assert!(quick[STREAM as usize..].iter().all(|ahead| *ahead));

        let full = ahead(&credit, start + 500..start + 600, 0);
        assert!(full[2..].iter().all(|ahead| !ahead));
        let slow = (1..500).map(|n| 2 * start + n * (LONGEST_GAP_MILLIS + 1));
        assert!(ahead(&credit, slow, 10).iter().all(|ahead| !ahead));
    }
}
