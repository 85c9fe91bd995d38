//! What must hold between two steps, for simulations to check.

use rustc_hash::FxHashMap;

use super::Engine;
use crate::state::hosting::Prepared;
use crate::state::ids::QueueId;

impl Engine {
    /// Panics if the engine's parts disagree about who holds what.
    pub fn assert_invariants(&self) {
        if self.is_stopping {
            return;
        }
        let prepared = self.hosting.prepared.values().flat_map(|one| match one {
            Prepared::Held(all) => &all[..],
            Prepared::Restored(_) => &[],
        });
        let mut counts = FxHashMap::default();
        for held in self.sessions.values().flat_map(|one| one.held.iter_from(0)).chain(prepared) {
            let aside =
                self.queues.get(&held.queue).and_then(|one| one.backlog.aside.get(held.place.0));
            assert!(aside.is_some_and(|aside| aside.held), "a held message is not set aside");
            *counts.entry(held.consumer).or_insert(0) += 1;
        }
        for (id, consumer) in &self.consumers {
            assert_eq!(counts.remove(id).unwrap_or(0), consumer.held, "what {id:?} holds");
            assert!(self.queues.get(&consumer.queue).is_some_and(|one| one.consumers.contains(id)));
        }
        assert!(counts.is_empty(), "messages are held by consumers that are gone");

        let mut messages = 0;
        for (id, queue) in self.queues.iter_from(QueueId(0)) {
            let backlog = &queue.backlog;
            messages += backlog.usage.messages;
            // The rest wait for the journal.
            assert!((backlog.ready.len() + backlog.aside.len()) as u64 <= backlog.usage.messages);
            let held =
                queue.consumers.iter().filter_map(|id| self.consumers.get(id)).map(|one| one.held);
            assert_eq!(held.sum::<usize>(), queue.held, "what is held of {id:?}");
            assert_eq!(queue.is_replaying, self.readers.replayers.contains_key(&id), "{id:?}");
            let is_open = |id: &&_| self.consumers.get(*id).is_some_and(|one| !one.closed);
            assert_eq!(
                queue.consumers.iter().filter(is_open).count(),
                queue.open_consumers,
                "{id:?}"
            );
            assert!(
                queue.prefetcher.map(|(id, _)| id).is_none_or(|one| self.leases.is_open(one)),
                "{id:?}"
            );
            let waits = |id| self.consumers.get(id).is_some_and(|one| one.waiter.is_some());
            assert!(queue.waiting.iter().all(waits), "{id:?} lists a consumer that does not wait");
        }
        assert_eq!(messages, self.usage.messages);
        assert_eq!(
            self.histories.iter().map(|(_, one)| one.bytes).sum::<u64>(),
            self.histories.bytes
        );
    }
}
