//! Sends that go straight to other peers.
//!
//! A non-persistent message whose queues are all empty forwarding queues with credit is encoded at once, on its
//! sender's thread. It never enters the engine, and is freed where it was allocated.
//!
//! The send that finds the credit used up is confirmed only when there is more, or at the stall
//! limit. So a publisher runs at the pace of its subscribers, and builds no backlog unless one stops.

use jms_core::Envelope;
use jms_core::backend::{Answer, Command, OperationId, Outgoing, Reply, Responder, SessionId};
use jms_engine::ConnectionId;
use jms_engine::hosting::QueueKey;

use super::Dispatcher;
use crate::time::MILLISECOND;
use crate::wire::Id;

/// A flood is this many messages in the last few milliseconds. Only then is a send held back, to
/// share a system call with others.
const FLOOD_MESSAGES: u64 = 1024;
const LONGEST_HOLD: u64 = MILLISECOND;
const FRAMES_PER_TURN: usize = 6;

#[derive(Default)]
pub(super) struct Bypass {
    /// The queues of what the writer holds, and the credit that they had before it.
    keys: Vec<QueueKey>,
    credit: u64,
    found: Vec<QueueKey>,
    /// Since the last turn.
    frames: usize,
    messages: u64,
    /// Halves each millisecond.
    recent_messages: u64,
    turn_at: u64,
    paced: Vec<Paced>,
}

#[derive(PartialEq)]
enum Bypassed {
    Yes,
    NoCredit,
    No,
}

/// A send that is in its queues, and waits to be confirmed.
struct Paced {
    queues: Vec<Id>,
    until: u64,
    responder: Responder,
}

impl Dispatcher {
    #[inline]
    fn bypass(&mut self, link: ConnectionId, session: SessionId, envelope: &Envelope) -> Bypassed {
        if !(self.forwarding.is_any_flowing()
            && self.engine.find_idle_forwarding_queues(
                link,
                session,
                envelope,
                &mut self.bypass.found,
            ))
        {
            return Bypassed::No;
        }
        if !self.is_bypass_open() {
            let are_linked =
                self.bypass.keys.iter().all(|key| self.forwarding.is_flowing(Id(*key)));
            return if are_linked { Bypassed::NoCredit } else { Bypassed::No };
        }
        self.forwarding.writer.push(0, envelope);
        self.bypass.messages += 1;
        Bypassed::Yes
    }

    /// Whether the writer can take a message for the queues that were found.
    #[inline]
    fn is_bypass_open(&mut self) -> bool {
        let (writer, bypass) = (&self.forwarding.writer, &self.bypass);
        if bypass.keys == bypass.found && writer.cost() < bypass.credit && !writer.is_full() {
            return true;
        }
        self.finish_bypassed();
        self.bypass.keys.clone_from(&self.bypass.found);
        self.bypass.credit = self.credit_of(&self.bypassed_queues());
        self.bypass.credit > 0
    }

    fn bypassed_queues(&self) -> Vec<Id> {
        self.bypass.keys.iter().copied().map(Id).collect()
    }

    fn finish_bypassed(&mut self) {
        if self.forwarding.writer.messages() > 0 {
            self.finish_batch(&self.bypassed_queues());
            self.bypass.frames += 1;
        }
        self.bypass.credit = 0;
    }

    /// This comes first, since only a turn changes credit, or sends what is in the queues.
    pub(super) fn begin_turn_of_bypass(&mut self) {
        self.finish_bypassed();
        let (bypass, now) = (&mut self.bypass, self.now.steady);
        let halvings = (now / MILLISECOND - bypass.turn_at / MILLISECOND).min(63);
        bypass.recent_messages = (bypass.recent_messages >> halvings) + bypass.messages;
        (bypass.frames, bypass.messages, bypass.turn_at) = (0, 0, now);
    }

    pub(super) fn send(
        &mut self,
        link: ConnectionId,
        session: SessionId,
        operation: OperationId,
        outgoing: Outgoing,
    ) -> Answer {
        let bypassed = match outgoing.dedup {
            None => self.bypass(link, session, &outgoing.envelope),
            Some(_) => Bypassed::No,
        };
        if bypassed == Bypassed::Yes {
            return Answer::Now(Ok(Reply::Done));
        }
        let answer = self.forward(link, Command::Send { session, operation, outgoing });
        if bypassed == Bypassed::No || !matches!(answer, Answer::Now(Ok(_))) {
            return answer;
        }
        let ((responder, pending), until) =
            (Responder::pair(), self.now.steady + self.settings.stall_limit);
        self.bypass.paced.push(Paced { queues: self.bypassed_queues(), until, responder });
        Answer::Later(pending)
    }

    pub(super) fn release_paced(&mut self) {
        for paced in std::mem::take(&mut self.bypass.paced) {
            let has_left =
                paced.queues.iter().all(|queue| self.engine.forwarding_depth(queue.0) == 0);
            if has_left || paced.until <= self.now.steady {
                self.respond(paced.responder, Ok(Reply::Done));
            } else {
                self.bypass.paced.push(paced);
            }
        }
    }

    pub(super) fn next_paced(&self) -> Option<u64> {
        self.bypass.paced.first().map(|paced| paced.until)
    }

    #[inline]
    pub(super) fn bypass_due(&self) -> Option<u64> {
        let Bypass { frames, messages, recent_messages, turn_at, .. } = self.bypass;
        let is_flood = recent_messages >= FLOOD_MESSAGES;
        match messages {
            // The timer runs ahead of the next send, which then need not wake anyone.
            _ if is_flood && frames < FRAMES_PER_TURN => Some(turn_at + LONGEST_HOLD),
            0 => None,
            _ => Some(0),
        }
    }
}
