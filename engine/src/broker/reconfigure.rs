//! New settings for an engine that is running.

use super::Engine;
use crate::Settings;

impl Engine {
    /// What is over a new bound stays, as it does when a store is opened with a lower one.
    pub(crate) fn reconfigure(&mut self, settings: Settings) {
        for lane in self.lanes.values_mut() {
            lane.policy = settings.policies.for_destination(&lane.destination).clone();
            lane.takes_dead_letters = settings.policies.is_dead_letter_queue(&lane.destination);
        }
        for consumer in self.consumers.values_mut().filter(|one| !one.has_own_redelivery) {
            if let Some(lane) = self.lanes.get(&consumer.lane) {
                consumer.redelivery = lane.policy.redelivery;
            }
        }
        self.store.set_cache_bytes(settings.cache_bytes);
        self.settings = settings;
        self.room_was_freed = true;
    }
}
