//! The store's policies and bounds, which its journal keeps.

use jms_core::{Result, StoreSettings};

use super::Engine;
use crate::format::Record;
use crate::state::log::SettingsRecord;

impl Engine {
    /// Replaces the settings. What is over a new bound stays.
    pub(crate) fn configure(&mut self, settings: &StoreSettings) -> Result<()> {
        let text = settings.to_string();
        // What comes into force is what the next opening will read.
        let settings: StoreSettings = text.parse()?;
        if settings != self.settings {
            if self.settings != StoreSettings::default() {
                tracing::warn!(old = ?self.settings.to_string(), new = ?text, "the store's settings are replaced");
            }
            self.write_settings(text);
            self.log.hurry();
            self.apply_settings(settings);
        }
        Ok(())
    }

    pub(super) fn write_settings(&mut self, text: String) {
        self.log.write(&Record::Settings { text: &text });
        self.settings_record = Some(SettingsRecord { text, segment: self.log.segment });
    }

    pub(super) fn apply_settings(&mut self, settings: StoreSettings) {
        self.queues.values_mut().for_each(|queue| queue.follow(&settings.policies));
        for consumer in self.consumers.values_mut().filter(|one| !one.has_own_redelivery) {
            if let Some(queue) = self.queues.get(&consumer.queue) {
                consumer.redelivery = queue.policy.redelivery;
            }
        }
        for id in self.queues.ids() {
            if self.queues.get(&id).is_some_and(|queue| !queue.backlog.failures.is_empty()) {
                self.reconsider_backoffs(id);
            }
            // A limit may have been lifted.
            self.wake_all(id);
        }
        self.leases.holders().into_iter().for_each(|consumer| self.recall(consumer));
        self.store.set_cache_bytes(settings.cache_bytes);
        self.histories.follow(&settings.policies);
        self.update_calendar();
        self.settings = settings;
        self.parked.are_all_due = true;
    }
}
