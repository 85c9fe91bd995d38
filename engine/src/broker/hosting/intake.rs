//! Messages that come from another engine.

use jms_core::backend::{Few, OperationId, Outgoing, SessionId};
use jms_core::internal::Budget;
use jms_core::{DeliveryMode, Envelope, Overflow};

use crate::broker::Engine;
use crate::state::ids::{ConnectionId, QueueKey, SessionRef};
use crate::state::log::Effect;
use crate::state::operation::{Operation, Targets, journal_bytes_of};
use crate::state::selector_work::Subject;

/// No message has a smaller footprint.
const LEAST_FOOTPRINT: u64 = 256;

/// Where a message from another engine goes.
#[derive(Clone, Copy)]
pub enum Route<'a> {
    /// Into these hosted queues, even past their bounds. The host keeps to [`Engine::room_in`].
    To(&'a [QueueKey]),
    /// Where a send would go, less the no-local queues for which this is true.
    AsSent(&'a dyn Fn(QueueKey) -> bool),
}

impl std::fmt::Debug for Route<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::To(keys) => f.debug_tuple("To").field(keys).finish(),
            Self::AsSent(_) => f.write_str("AsSent"),
        }
    }
}

impl Engine {
    /// Accepts a message behind the session's earlier ones, or gives it back if there is no room or
    /// route for it yet. It is safe, and can be delivered, when [`when_safe`](Self::when_safe) next answers.
    pub fn take_in(
        &mut self,
        connection: ConnectionId,
        session: SessionId,
        envelope: Envelope,
        route: Route<'_>,
    ) -> Result<(), Envelope> {
        let subject = Subject::arriving(&envelope);
        let targets: Targets = match route {
            Route::To(keys) => {
                let queues = keys.iter().filter_map(|key| self.queues.hosted(*key));
                queues.map(|queue| self.target_in(queue, &envelope)).collect()
            }
            Route::AsSent(is_left_out) => {
                // The host pauses before it tries again.
                self.selector_work.budget = Budget::SLICE;
                let routed = self.route(subject, &envelope, |engine, queue| {
                    let queue = engine.queues.get(&queue).filter(|queue| queue.is_no_local);
                    queue.and_then(|queue| queue.hosted()).is_some_and(|(key, _)| is_left_out(key))
                });
                let Some(targets) = routed else { return Err(envelope) };
                targets
            }
        };
        let outgoing = Outgoing::from(envelope);
        // Each is asked, since that is what disconnects a slow subscriber.
        let full = targets.iter().filter(|one| self.obstacle_to(**one, &[]).is_some()).count();
        if (full > 0 && matches!(route, Route::AsSent(_)))
            || !self.log.find_room(journal_bytes_of(&outgoing.envelope, &targets), self.now.steady)
        {
            targets.iter().for_each(|target| self.forget_queue_if_unused(target.queue));
            return Err(outgoing.envelope);
        }
        self.selector_work.forget(subject);
        let session = SessionRef(connection, session);
        // Until the host's note that it has come is on disk, a crash would bring it again.
        if matches!(route, Route::AsSent(_))
            && outgoing.envelope.headers().delivery_mode == DeliveryMode::Persistent
            && let Some(sender) = self.sessions.get_mut(&session).filter(|one| one.unpublished == 0)
        {
            sender.unpublished += 1;
            self.log.when_safe(Effect::Published(session));
        }
        let sends = Few::one(outgoing);
        let mut operation = Operation::new(session, OperationId(0), sends, None);
        self.accept(&mut operation, &mut [targets.into()]);
        Ok(())
    }

    /// About how many more bytes of footprint the queue can take before a send would wait.
    pub fn room_in(&self, key: QueueKey) -> u64 {
        let Some(queue) = self.hosted_queue(key) else { return u64::MAX };
        let left =
            |bound: Option<u64>, used| bound.map_or(u64::MAX, |all| all.saturating_sub(used));
        let (usage, policy) = (&queue.backlog.usage, &queue.policy);
        let own = match policy.overflow {
            Overflow::DropOldest => u64::MAX,
            Overflow::Disconnect if queue.can_be_disconnected() => u64::MAX,
            _ => (left(policy.max_messages, usage.messages).saturating_mul(LEAST_FOOTPRINT))
                .min(left(Some(policy.max_memory_bytes), usage.memory_bytes))
                .min(left(policy.max_stored_bytes, usage.stored_bytes)),
        };
        let quota = self.settings.max_stored_bytes.filter(|_| queue.is_lasting());
        own.min(left(Some(self.settings.max_memory_bytes), self.usage.memory_bytes))
            .min(left(quota, self.usage.stored_bytes))
    }
}
