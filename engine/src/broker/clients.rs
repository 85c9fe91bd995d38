//! Connections, sessions and consumers, and how each begins and ends.

use std::time::Duration;

use jms_core::backend::refusals::gone;
use jms_core::backend::{Answer, EventSink, Hello, Outcome, Reconnection, Reply, SessionId};
use jms_core::{Error, ErrorKind, Result};

use super::Engine;
use crate::state::clients::{Consumer, Held};
use crate::state::cursor::Cursor;
use crate::state::ids::{ConnectionId, ConsumerRef, QueueId, SessionRef};
use crate::state::invariant::Invariant;

impl Engine {
    /// Admits a connection. Its events go to `events`.
    pub fn connect(&mut self, hello: Hello, events: EventSink) -> Result<ConnectionId> {
        self.check_healthy()?;
        if self.is_stopping {
            return Err(Reconnection::notice_of_move());
        }
        if hello.resumes {
            let description = "the store's last owner could not hand this connection over";
            let resumed = hello.key.and_then(|key| self.connections.resume(key, events));
            return resumed.ok_or_else(|| Error::new(ErrorKind::Interrupted, description));
        }
        // A client that begins afresh has given up what it had.
        hello.key.into_iter().for_each(|key| self.stop_awaiting(key));
        let connection = ConnectionId(self.next_number());
        self.connections.open(connection, hello, events).map(|()| connection)
    }

    /// A client that closes in order has no session left.
    pub(super) fn disconnect(&mut self, connection: ConnectionId) -> Answer {
        if let Some(client) = self.connections.remove(connection) {
            for session in client.sessions {
                self.abandon_session(connection, session);
            }
            client.temporaries.iter().for_each(|temporary| self.end_temporary(temporary));
        }
        self.log.answer_when_safe(Ok(Reply::Done))
    }

    pub(super) fn open_session(&mut self, session: SessionRef) -> Result<Reply> {
        let client = self.connections.get_mut(&session.0).ok_or_else(|| gone("connection"))?;
        client.sessions.insert(session.1);
        self.sessions.entry(session).or_default();
        Ok(Reply::Done)
    }

    pub(super) fn close_session(&mut self, session: SessionRef) -> Answer {
        if let Some(client) = self.connections.get_mut(&session.0) {
            client.sessions.remove(&session.1);
        }
        self.end_session(session, Self::return_as_failed);
        self.log.answer_when_safe(Ok(Reply::Done))
    }

    /// Ends a session of a client that has died.
    pub fn abandon_session(&mut self, connection: ConnectionId, session: SessionId) {
        self.end_session(SessionRef(connection, session), Self::return_from_the_dead);
    }

    fn end_session(&mut self, id: SessionRef, give_back: fn(&mut Self, Held)) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let consumers = std::mem::take(&mut session.consumers);
        let mut parked: Vec<_> = session.parked.keys().copied().collect();
        parked.sort_unstable();
        parked.into_iter().for_each(|operation| self.withdraw(id, operation));
        consumers.into_iter().for_each(|consumer| self.detach(ConsumerRef(id.0, consumer)));

        let seeks = self
            .readers
            .seeks
            .iter()
            .filter(|(own, seek)| SessionRef(own.0, seek.attach.session) == id);
        seeks.map(|(own, _)| *own).collect::<Vec<_>>().into_iter().for_each(|own| self.detach(own));

        let Some(session) = self.sessions.remove(&id).asserted() else { return };
        session.held.into_items().for_each(|held| give_back(self, held));
    }

    /// The consumer that failed is gone, so the next one need not wait.
    fn return_as_failed(&mut self, held: Held) {
        self.settle_one(held, &Outcome::RetryAfter(Duration::ZERO));
    }

    /// Nobody knows whether the application saw the message, so it is flagged and spends no attempt.
    /// It is never prefetched again, and a second death counts against it.
    fn return_from_the_dead(&mut self, held: Held) {
        let is_to_blame =
            self.consumers.get(&held.consumer).is_some_and(Consumer::is_to_blame_for_dying);
        let Some(queue) = self.queues.get_mut(&held.queue).asserted() else { return };
        if !queue.backlog.cast_doubt_on(held.queue, held.place, &mut self.log) && is_to_blame {
            return self.return_as_failed(held);
        }
        self.settle_one(held, &Outcome::Release);
    }

    pub(super) fn measure(&self, id: ConsumerRef) -> Result<Reply> {
        let consumer = self.consumers.get(&id).filter(|one| !one.closed);
        let queue = consumer.and_then(|one| self.queues.get(&one.queue));
        Ok(Reply::Backlog(queue.ok_or_else(|| gone("consumer"))?.measure()))
    }

    pub(super) fn detach(&mut self, id: ConsumerRef) {
        self.ask_again(id);
        self.end_lease(id);
        self.end_seek(id, Err(gone("consumer")));
        let Some(consumer) = self.consumers.get_mut(&id).filter(|one| !one.closed) else { return };
        consumer.closed = true;
        let queue_id = consumer.queue;
        if let Some(session) = self.sessions.get_mut(&consumer.session) {
            session.consumers.remove(&id.1);
        }
        self.leave_pace_line(id, queue_id);
        if let Some(queue) = self.queues.get_mut(&queue_id) {
            queue.open_consumers -= 1;
            let is_engines = queue.subscriber.is_some() && queue.hosted().is_none();
            if queue.open_consumers == 0 && is_engines && !queue.is_lasting() {
                self.end_queue(queue_id);
            } else if !queue.backlog.failures.is_empty() {
                self.reconsider_backoffs(queue_id);
            }
        }
        self.forget_consumer_if_done(id);
    }

    /// A closed consumer keeps its groups until what it holds is settled, or a group's next
    /// message could overtake one that comes back.
    pub(super) fn forget_consumer_if_done(&mut self, id: ConsumerRef) {
        if !self.consumers.get(&id).is_some_and(|one| one.closed && one.held == 0) {
            return;
        }
        let Some(consumer) = self.consumers.remove(&id).asserted() else { return };
        let Some(queue) = self.queues.get_mut(&consumer.queue).asserted() else { return };
        queue.consumers.remove(&id);
        if consumer.owns_groups {
            queue.groups.release_all_of(id);
            self.reconsider(consumer.queue, Cursor::reconsider_groups);
        }
        self.forget_queue_if_unused(consumer.queue);
    }

    /// What waits for a message that is backing off depends on which consumers there are.
    pub(super) fn reconsider_backoffs(&mut self, id: QueueId) {
        self.reconsider(id, Cursor::reconsider_backoffs);
    }

    /// Has the queue's consumers look again at some of what they have passed over.
    fn reconsider(&mut self, id: QueueId, rewind: fn(&mut Cursor)) {
        for consumer in self.queues.get(&id).into_iter().flat_map(|queue| &queue.consumers) {
            if let Some(consumer) = self.consumers.get_mut(consumer) {
                rewind(&mut consumer.cursor);
            }
        }
        self.wake_all(id);
    }
}
