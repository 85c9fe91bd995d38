//! Granting and recalling leases.
//!
//! Only a queue's sole consumer is prefetched messages. If competitors were, the messages that one
//! gave back would reach another after later ones. Whatever could tell a prefetched message from a
//! ready one, or an unreported acknowledgement from a reported one, recalls the lease and waits.

use jms_core::backend::refusals::gone;
use jms_core::backend::{Answer, Command, Outcome, Reply, Responder, Tag};
use jms_core::{Error, ErrorKind, Overflow, Priority, Result};

use super::Engine;
use crate::state::ids::{ConnectionId, ConsumerRef, Place, QueueId};
use crate::state::operation::Obstacle;
use crate::state::timers::Timer;

/// A consumer that holds messages and has not fetched for this long is recalled.
const IDLE_MILLIS: u64 = 100;
/// A consumer that does not answer a recall in this time keeps its messages, as if it had seen them.
const PATIENCE_MILLIS: u64 = 1000;

impl Engine {
    pub(super) fn lease(&mut self, id: ConsumerRef, priority: Priority) -> Result<Answer> {
        let consumer = self.consumers.get(&id).filter(|consumer| !consumer.closed);
        let consumer = consumer.ok_or_else(|| gone("consumer"))?;
        // A deadline and a pace count from the delivery, and a full queue that drops cannot wait for a
        // recall.
        let may_prefetch = self
            .queues
            .get(&consumer.queue)
            .is_some_and(|one| one.policy.overflow == Overflow::Block && one.pace.is_none());
        if consumer.deadline.is_some() || !may_prefetch {
            return Err(Error::new(ErrorKind::Unsupported, "nothing is prefetched here"));
        }
        let is_unwelcome = self.leases.has_deferred_commands();
        let lease = self.leases.open(id, Place::new(priority, 0).rank());
        let (call, pending) = Responder::pair();
        let superseded = if lease.is_recalled { Some(call) } else { lease.call.replace(call) };
        superseded.into_iter().for_each(|call| self.reply(call, Ok(Reply::Done)));
        if is_unwelcome {
            self.recall(id);
        }
        self.note_use_of_lease(id);
        Ok(Answer::Later(pending))
    }

    /// Puts off the recall of a lease, if there is one, for being idle.
    pub(super) fn note_use_of_lease(&mut self, id: ConsumerRef) {
        let idle_at = self.now.steady + IDLE_MILLIS;
        if let Some(lease) = self.leases.get_mut(id).filter(|lease| !lease.is_recalled)
            && lease.deadline.replace(idle_at).is_none()
        {
            self.timers.steady.add(idle_at, Timer::Lease(id));
        }
    }

    pub(super) fn check_lease(&mut self, id: ConsumerRef) {
        let holds_messages = self.holds_messages(id);
        let Some(lease) = self.leases.get_mut(id) else { return };
        match lease.deadline {
            Some(later) if later > self.now.steady => {
                self.timers.steady.add(later, Timer::Lease(id))
            }
            Some(_) if lease.is_recalled => self.end_lease(id),
            Some(_) if holds_messages => self.recall(id),
            _ => lease.deadline = None,
        }
    }

    fn holds_messages(&self, id: ConsumerRef) -> bool {
        self.consumers.get(&id).is_some_and(|consumer| consumer.held > 0)
    }

    pub(super) fn recall(&mut self, id: ConsumerRef) {
        let Some(lease) = self.leases.recall(id) else { return };
        let deadline = self.now.steady + PATIENCE_MILLIS;
        if lease.deadline.replace(deadline).is_none() {
            self.timers.steady.add(deadline, Timer::Lease(id));
        }
        if let Some(call) = lease.call.take() {
            self.reply(call, Ok(Reply::Done));
        }
        self.ask_again(id);
    }

    /// The consumers of this queue, or of all, that hold messages under a lease.
    fn lessees(&self, queue: Option<QueueId>) -> Vec<ConsumerRef> {
        let mut all = match queue {
            Some(id) => {
                self.queues.get(&id).iter().flat_map(|one| &one.consumers).copied().collect()
            }
            None => self.leases.holders(),
        };
        all.retain(|id| self.holds_messages(*id) && self.leases.is_open(*id));
        all
    }

    /// False if there is any lease to wait for.
    pub(super) fn recall_all(&mut self, queue: Option<QueueId>) -> bool {
        let lessees = self.lessees(queue);
        lessees.iter().for_each(|id| self.recall(*id));
        lessees.is_empty()
    }

    /// Recalls what the command would look at. False if it has to wait.
    #[inline]
    pub(super) fn recall_for(&mut self, connection: ConnectionId, command: &Command) -> bool {
        let queue = match command {
            Command::Administer(_) => return self.recall_all(None),
            Command::Browse(browse) => {
                self.queues.addressed(&browse.queue, browse.subscription).unwrap_or_default()
            }
            Command::Measure { consumer } => self
                .consumers
                .get(&ConsumerRef(connection, *consumer))
                .map(|consumer| consumer.queue),
            _ => None,
        };
        queue.is_none() || self.recall_all(queue)
    }

    /// For a message that has to wait.
    pub(super) fn ask_for_room_in(&mut self, obstacle: &Obstacle) {
        match obstacle {
            _ if !self.leases.is_any_open() => {}
            Obstacle::Bound { of: Some(full), .. } => {
                self.queues
                    .of(full)
                    .into_iter()
                    .for_each(|queue| self.ask_for_acknowledgements(Some(queue)));
            }
            Obstacle::Bound { of: None, .. } => self.ask_for_acknowledgements(None),
            _ => {}
        }
    }

    /// Has the consumers report their acknowledgements, which may make room, and keep their buffers.
    fn ask_for_acknowledgements(&mut self, queue: Option<QueueId>) {
        for id in self.lessees(queue) {
            if let Some(call) = self.leases.get_mut(id).and_then(|lease| lease.call.take()) {
                self.reply(call, Ok(Reply::AskAgain));
            }
        }
    }

    /// Recalls what a new message of this rank must go before. False if there is any such thing.
    #[inline]
    pub(super) fn recall_if_outranked(
        &mut self,
        prefetcher: Option<(ConsumerRef, usize)>,
        rank: usize,
    ) -> bool {
        prefetcher.filter(|(_, held)| rank < *held).map(|(id, _)| self.recall(id)).is_none()
    }

    pub(super) fn stop_fetching(&mut self, id: ConsumerRef, unseen_from: Tag) {
        self.ask_again(id);
        if let Some(consumer) = self.consumers.get(&id)
            && let Some(session) = self.sessions.get(&consumer.session)
        {
            let later = session.held.iter_from(unseen_from.0);
            let unseen: Vec<_> =
                later.filter(|one| one.consumer == id).map(|one| one.tag).collect();
            self.settle_all(consumer.session, &unseen, &Outcome::Release);
        }
        if let Some(queue) = self.consumers.get(&id).map(|consumer| consumer.queue) {
            self.leave_pace_line(id, queue);
        }
        self.end_lease(id);
    }

    pub(super) fn end_lease(&mut self, id: ConsumerRef) {
        let Some(lease) = self.leases.end(id) else { return };
        lease.call.into_iter().for_each(|call| self.reply(call, Ok(Reply::Done)));
        if let Some(queue) = self.consumers.get(&id).and_then(|one| self.queues.get_mut(&one.queue))
            && queue.prefetcher.take_if(|(prefetcher, _)| *prefetcher == id).is_some()
        {
            self.parked.notice_room(None);
            self.wake_askers();
        }
    }

    /// For when the engine stops.
    pub(super) fn end_all_leases(&mut self, error: &Error) {
        self.leases.holders().into_iter().for_each(|id| self.end_lease(id));
        for (_, responder) in self.leases.take_deferred_commands() {
            self.reply(responder, Err(error.clone()));
        }
    }

    pub(super) fn run_deferred_commands(&mut self) {
        if !self.leases.are_deferred_commands_due() {
            return;
        }
        for (command, responder) in self.leases.take_deferred_commands() {
            let answer = command.map(|(connection, command)| self.carry_out(connection, command));
            self.pass_answer(answer.unwrap_or(Ok(Answer::Now(Ok(Reply::AskAgain)))), responder);
            self.log.end_step(self.now.steady);
        }
    }
}
