//! Counts of what runs have met, so that a simulation which has gone soft fails.

use std::collections::BTreeMap;

macro_rules! events {
    ($($group:ident { $($event:ident,)* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Event { $($($event,)*)* }

        impl Event {
            $(pub(crate) const $group: &[Self] = &[$(Self::$event,)*];)*
        }
    };
}

events! {
    OF_MESSAGES {
        CleanClose,
        Handover,
        // It waited for room, and was given to the next engine.
        CommandHandedOver,
        Kill,
        KillWithWeakSync,
        PowerLoss,
        PowerLossAfterInterval,
        CrashInClose,
        CrashInRecovery,
        // Recovery met a message's record and compaction's copy of it.
        CrashInCompaction,
        TornTail,
        FailedSync,
        DamageReportedAtOpen,
        DamageReportedWhileRunning,
        HarmlessFlip,
        SegmentRetired,
        CommandBetweenKeeperSteps,
        RefusedByFullDisk,
        RefusedByBound,
        Withdrawn,
        UnknownChangeKept,
        UnknownChangeLost,
        // A change of unknown outcome had several effects to compare.
        AtomicityChecked,
        RepeatDropped,
        UnknownSendRetried,
        MessageRecovered,
        DelayedMessageRecovered,
        DeadLetterRecovered,
        DeliveryCountRecovered,
        RecordRecovered,
        SubscriptionRecovered,
        SubscriptionReplaced,
        Unsubscribed,
        AcknowledgedInFetch,
        AskedForAcknowledgements,
        Prefetched,
        PrefetchRecalled,
        DiedWithPrefetched,
        TakeWaited,
    }
    OF_JOBS {
        Replaced,
        CancelledInTime,
        CancelledTooLate,
        MissedOccurrencesMerged,
        SnoozeOutlivedCrash,
        RateOutlivedCrash,
        ReplayOutlivedCrash,
        Archived,
        ArchiveFileDeleted,
    }
}

#[derive(Debug, Default)]
pub(crate) struct Coverage(BTreeMap<Event, u64>);

impl Coverage {
    pub(crate) fn count(&mut self, event: Event) {
        self.count_if(true, event);
    }

    pub(crate) fn count_if(&mut self, happened: bool, event: Event) {
        *self.0.entry(event).or_default() += u64::from(happened);
    }

    pub(crate) fn of(&self, event: Event) -> u64 {
        self.0.get(&event).copied().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, other: Self) {
        other.0.into_iter().for_each(|(event, count)| *self.0.entry(event).or_default() += count);
    }

    #[track_caller]
    pub(crate) fn assert_met(&self, events: &[Event]) {
        println!("{self:#?}");
        let missed: Vec<_> = events.iter().filter(|event| self.of(**event) == 0).collect();
        assert!(missed.is_empty(), "no run met {missed:?}");
    }
}
