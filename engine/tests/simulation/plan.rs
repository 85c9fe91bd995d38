//! What a seed decides before its run starts: the sizes and the settings.

use std::time::Duration;

use jms_core::{DestinationPolicy, Overflow, Policies, RedeliveryPolicy, StoreSettings};
use jms_engine::journal::Options;
use jms_engine::{Settings, SyncMode};

use crate::journal_support::{Dice, SECTOR};
use crate::queues::Queue;

pub(crate) const MAX_DELIVERIES: u32 = 3;
/// No delay, backoff, send timeout or sync interval is longer.
pub(crate) const LONGEST_WAIT_MILLIS: u64 = 200;

impl Dice {
    /// Scrambled, so that neighbouring seeds have nothing in common.
    pub(crate) fn seeded(seed: u64) -> Self {
        let mixed = (seed ^ 0x5EED).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        Self((mixed ^ (mixed >> 29)).wrapping_mul(0xBF58_476D_1CE4_E5B9))
    }

    pub(crate) fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == 0
    }

    pub(crate) fn index(&mut self, len: usize) -> usize {
        self.below(len as u64) as usize
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.index(choices.len())].clone()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) options: Options,
    pub(crate) sync: SyncMode,
    pub(crate) cache_bytes: u64,
    pub(crate) quota_bytes: Option<u64>,
    pub(crate) keep_order: bool,
    pub(crate) longest_body: u64,
    /// The size of the disk.
    pub(crate) capacity: Option<u64>,
    /// A client acts between two of the journal writer's steps with odds of one in this.
    pub(crate) interleaving: u64,
}

impl Plan {
    pub(crate) fn new(dice: &mut Dice) -> Self {
        let options = Options {
            segment_bytes: dice.pick(&[2, 4, 8, 16]) << 10,
            first_allocation: dice.pick(&[1, 2, 4, 4]) << 10,
            largest_allocation: 4 << 10,
            sector_bytes: SECTOR as u32,
            // As many sectors as in production.
            reserve_slack: 64 * SECTOR,
        };
        let mut plan = Self {
            options,
            sync: match dice.below(6) {
                0 => SyncMode::Interval,
                1 => SyncMode::Never,
                _ => SyncMode::Always,
            },
            cache_bytes: dice.pick(&[0, 2 << 10, 16 << 10]),
            quota_bytes: dice.one_in(8).then_some(24 << 10),
            keep_order: dice.one_in(2),
            longest_body: dice.pick(&[100, 600, 3000]),
            capacity: None,
            interleaving: dice.pick(&[3, 8, 30]),
        };
        plan.capacity = dice.one_in(4).then(|| plan.small_disk(dice));
        plan
    }

    /// A capacity with room for the reserve and some messages.
    pub(crate) fn small_disk(&self, dice: &mut Dice) -> u64 {
        self.options.reserve_slack + 3 * self.options.segment_bytes + ((32 + dice.below(32)) << 10)
    }

    pub(crate) fn settings(&self) -> Settings {
        let longest = Duration::from_millis(LONGEST_WAIT_MILLIS);
        let redelivery = RedeliveryPolicy::new()
            .max_deliveries(MAX_DELIVERIES)
            .backoff(longest / 8, longest / 2)
            .keep_order(self.keep_order);
        let usual = DestinationPolicy::new()
            .redelivery(redelivery)
            .send_timeout(longest / 2)
            .dead_letter_queue(Queue::Dead.destination());
        let bounded = usual.clone().max_messages(6);
        let rules = [
            (Queue::Bounded, bounded.clone()),
            (Queue::Pool, bounded.clone()),
            (Queue::Lossy, bounded.overflow(Overflow::DropOldest)),
        ];
        let fallback = Policies::new().with_fallback(usual).unwrap();

        let (mut settings, mut store) = (Settings::default(), StoreSettings::default());
        store.policies = rules.into_iter().fold(fallback, |policies, (queue, policy)| {
            policies.with(&queue.destination().to_string(), policy).unwrap()
        });
        (store.cache_bytes, store.max_stored_bytes) = (self.cache_bytes, self.quota_bytes);
        settings.store = Some(store);
        (settings.sync, settings.sync_interval) = (self.sync, longest / 2);
        settings
    }
}
