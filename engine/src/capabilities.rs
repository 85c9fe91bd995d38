//! What an engine can do.

use jms_core::{Capabilities, Capability};

/// All that an engine carries out. It has persistence only if it `is_durable`.
pub fn capabilities(is_durable: bool) -> Capabilities {
    use Capability::*;

    let offered = Capabilities::from([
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
        MessageGroups,
        RedeliveryControl,
        ProcessingDeadlines,
        DuplicateDetection,
        KeyedRecords,
        Forwarding,
        Backlogs,
        Administration,
    ]);
    if is_durable { offered.with(Persistence) } else { offered }
}
