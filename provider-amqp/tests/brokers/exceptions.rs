//! What each broker lacks, and the cases that it is known to fail. `docs/amqp.md` has the evidence.

use jms_conformance::{Hook, Need};
use jms_core::Capability::*;

/// A case's name or the start of its variants' names, and why they cannot pass.
type Exceptions = &'static [(&'static str, &'static str)];

const RECREATED: &str = "Artemis creates a deleted temporary destination anew for a sender";
const BLOCKED: &str = "Artemis holds every group behind one whose consumer is not asking";

const ONE_KIND: &str = "Artemis does not tell a shared subscription from an unshared one";
const SPENT: &str = "the broker counts its own crash as a failed delivery";
const AHEAD: &str = "a broker cannot recall what was fetched ahead; it passes with prefetch=0";

pub(crate) const ON_BOTH: Exceptions = &[
    (
        "load::many_producers_and_consumers_share_a_queue",
        "what was fetched ahead can go back behind later messages; it passes with prefetch=0",
    ),
    ("prefetch::a_lost_connection_spends_no_attempt_of_the_unseen", AHEAD),
    ("prefetch::a_newcomer_gets_all_that_is_unseen", AHEAD),
    ("recovery::a_crash_spends_no_attempt", SPENT),
    ("recovery::a_message_that_kills_is_dead_lettered", SPENT),
];

const ARTEMIS: Exceptions = &[
    (
        "connections::a_queue_and_a_topic_can_share_a_name",
        "an Artemis address is a queue or a topic",
    ),
    ("prefetch::a_browser_shows_the_unseen", AHEAD),
    ("prefetch::a_high_priority_overtakes_the_unseen", AHEAD),
    ("recovery::temporary_queues_are_gone", RECREATED),
    ("model::random_programs_keep_the_rules", ONE_KIND),
    ("faults::what_the_connection_owned_is_freed", RECREATED),
    ("groups::a_group_stays_on_one_consumer", BLOCKED),
    ("groups::a_rollback_keeps_a_group_in_order", BLOCKED),
    (
        "redelivery::a_consumer_can_have_no_limit",
        "the broker's own max-delivery-attempts applies too",
    ),
    ("subscriptions::shared_and_unshared_cannot_share_a_name", ONE_KIND),
    ("temporary::it_ends_with_its_connection", RECREATED),
    ("temporary::it_is_deleted_once_it_has_no_consumer", RECREATED),
    (
        "timing::nothing_is_delivered_early",
        "Artemis may reorder delayed messages that are due together",
    ),
    ("transactions::a_send_refused_by_the_provider_undoes_all", RECREATED),
];

const RETURNED: &str = "RabbitMQ redelivers what two consumers return in the order of the returns";
const REJECTED: &str = "RabbitMQ rejects a send that meets a subscriber's queue as that is deleted";

const RABBITMQ: Exceptions = &[
    ("model::random_programs_keep_the_rules", RETURNED),
    ("model::random_programs_keep_the_rules_across_crashes", RETURNED),
    ("model::random_programs_keep_the_rules_across_restarts", RETURNED),
    ("model::random_programs_with_distinct_names_keep_the_rules", RETURNED),
    ("durability::a_non_durable_subscription_keeps_nothing::plain_non_persistent_cut", REJECTED),
    ("durability::a_non_durable_subscription_keeps_nothing::plain_persistent_cut", REJECTED),
    ("durability::a_non_durable_subscription_keeps_nothing::shared_non_persistent_cut", REJECTED),
    ("durability::a_non_durable_subscription_keeps_nothing::shared_persistent_cut", REJECTED),
];

pub(crate) fn of(kind: &str) -> (&'static str, Exceptions, Vec<Need>) {
    let on_both = [
        OperatorBrowsing,
        ProcessingDeadlines,
        DuplicateDetection,
        KeyedRecords,
        Backlogs,
        Administration,
        DelayKeys,
        Schedules,
        Snoozing,
        Pacing,
        Retention,
        IdleWaiting,
        Inspection,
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
