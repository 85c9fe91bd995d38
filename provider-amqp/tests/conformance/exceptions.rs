//! What each broker lacks, and the cases that it is known to fail. `docs/amqp.md` has the evidence.

use jms_conformance::{Hook, Need};
use jms_core::Capability::*;

/// The start of some cases' names, and why they cannot pass.
type Exceptions = &'static [(&'static str, &'static str)];

const ARTEMIS: Exceptions = &[];

const RABBITMQ: Exceptions = &[];

pub(crate) fn of(kind: &str) -> (&'static str, Exceptions, Vec<Need>) {
    let on_both = [
        OperatorBrowsing,
        ProcessingDeadlines,
        DuplicateDetection,
        KeyedRecords,
        Backlogs,
        Administration,
    ];
    let on_rabbitmq =
        [Transactions, QueueSelectors, Browsing, Priority, DeliveryDelay, MessageGroups];
    let lacking = on_both.map(Need::from).into_iter().chain([Hook::SetPolicies.into()]);
    match kind {
        "artemis" => ("Artemis", ARTEMIS, lacking.collect()),
        "rabbitmq" => ("RabbitMQ", RABBITMQ, lacking.chain(on_rabbitmq.map(Need::from)).collect()),
        other => panic!("JMS_BROKER is {other:?}; set it to artemis or rabbitmq"),
    }
}
