//! What an engine can do.

use jms_core::{Capabilities, Capability};

/// All that an engine carries out. It has persistence only if it `is_durable`.
pub fn capabilities(is_durable: bool) -> Capabilities {
    use Capability::*;

    let alone =
        [MessageGroups, DelayKeys, Schedules, Snoozing, Pacing, Retention, IdleWaiting, Inspection];
    let offered = alone.into_iter().fold(hosted_capabilities(), Capabilities::with);
    if is_durable { offered } else { offered.without(Persistence) }
}

/// What holds when a host joins several engines. The rest needs one engine that sees all of a
/// destination's messages and consumers.
pub fn hosted_capabilities() -> Capabilities {
    use Capability::*;

    Capabilities::from([
        Persistence,
        Transactions,
        QueueSelectors,
        TopicSelectors,
        DurableSubscriptions,
        SharedSubscriptions,
        NoLocal,
        Wildcards,
        TemporaryDestinations,
        Browsing,
        OperatorBrowsing,
        Priority,
        TimeToLive,
        DeliveryDelay,
        RedeliveryControl,
        ProcessingDeadlines,
        DuplicateDetection,
        KeyedRecords,
        Forwarding,
        Backlogs,
        Administration,
    ])
}
