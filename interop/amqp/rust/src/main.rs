//! The tests of `amqp://` that need real brokers, and Java. `.ci/amqp.sh` starts those and runs this,
//! which takes the arguments of any test program.

mod bridge;
mod brokers;
mod failover;
mod fetching;
mod hardships;
mod java;
mod logins;
mod looking;
mod neighbours;
mod partner;
mod relay;
mod specimens;

use std::process::ExitCode;
use std::time::Duration;

use jms_api::{Consumer, Delivery, Destination, DestinationKind};
use libtest_mimic::{Arguments, Trial};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// How long a test waits for one thing before it fails.
const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_TEST: Duration = Duration::from_secs(600);

macro_rules! trials {
    ($($module:ident::$test:ident),* $(,)?) => {
        vec![$(trial(concat!(stringify!($module), "::", stringify!($test)), $module::$test)),*]
    };
}

fn main() -> ExitCode {
    let trials = trials![
        java::every_message_reaches_java,
        java::every_message_reaches_rust,
        java::java_sends_on_what_rust_sent,
        java::rust_sends_on_a_property_that_is_null,
        java::rust_keeps_the_subscription_that_java_made,
        java::java_selects_what_rust_sends,
        java::rust_selects_what_java_sends,
        java::requests_are_answered_both_ways,
        java::both_read_one_shared_durable_subscription,
        logins::tls_works_with_a_ca_file,
        logins::an_untrusted_certificate_is_refused,
        logins::a_certificate_for_another_name_is_refused,
        logins::a_wrong_password_is_refused,
        logins::no_login_is_refused,
        logins::a_client_id_that_is_in_use_is_named,
        logins::a_port_that_is_silent_to_tls_is_suspected,
        logins::rabbitmq_has_no_such_virtual_host,
        logins::an_unreachable_host_is_named,
        logins::a_password_file_is_read_at_each_reconnect,
        logins::a_password_callback_is_asked_at_each_reconnect,
        bridge::artemis_is_a_target_and_a_source,
        bridge::artemis_gets_everything_across_a_break,
        bridge::artemis_ends_a_bridge_that_has_a_wrong_password,
        bridge::rabbitmq_is_a_target_and_a_source,
        looking::artemis_shows_every_message_to_a_poll,
        looking::artemis_shows_every_message_to_a_browser,
        looking::artemis_keeps_what_is_due_already_in_its_place,
        neighbours::rabbitmq_dead_letters_outlive_their_time_to_live,
        neighbours::rabbitmq_dead_letters_what_expires_at_the_client,
        neighbours::rabbitmq_replies_go_through_an_exchange,
        neighbours::rabbitmq_replies_create_no_queue,
        neighbours::rabbitmq_failures_on_a_classic_queue_are_counted,
        neighbours::rabbitmq_drops_nothing_from_a_queue_with_its_default_limit,
        neighbours::rabbitmq_neighbours_read_what_rust_sends,
        neighbours::rabbitmq_neighbours_messages_go_on_as_they_came,
        neighbours::rabbitmq_neighbours_set_an_expiration_and_a_charset,
        fetching::artemis_keeps_the_order_across_a_pause_and_a_close,
        fetching::artemis_delays_only_the_message_that_failed,
        hardships::artemis_keeps_the_order_when_messages_grow,
        hardships::artemis_drops_only_the_repeat_of_an_id_that_the_application_gives,
        hardships::artemis_takes_sends_from_a_user_who_may_send_no_marks,
        hardships::artemis_keeps_the_backlog_of_a_subscription_that_has_other_terms,
        hardships::rabbitmq_dead_letters_the_backlog_of_a_replaced_subscription,
        hardships::rabbitmq_passes_a_backoff_if_another_process_competes,
        hardships::artemis_answers_sends_to_a_queue_that_is_deleted,
        hardships::rabbitmq_answers_sends_to_a_queue_that_is_deleted,
        hardships::rabbitmq_spends_no_attempt_on_what_was_only_fetched,
        hardships::rabbitmq_can_be_drained_during_an_alarm,
        failover::artemis_stores_a_resent_message_once,
        failover::artemis_stores_a_message_whose_commit_was_lost,
        failover::artemis_is_killed_and_restarted,
        failover::rabbitmq_loses_the_leader_that_we_are_connected_to,
        failover::rabbitmq_loses_the_leader_behind_another_node,
    ];
    // They kill the brokers that they share.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// A test's own future has a thread to itself, so it may block while the provider works.
fn trial<F: Future<Output = Result> + 'static>(name: &str, test: fn() -> F) -> Trial {
    Trial::test(name, move || {
        let runtime = tokio::runtime::Runtime::new()?;
        Ok(runtime.block_on(async { tokio::time::timeout(LONGEST_TEST, test()).await })??)
    })
}

/// A destination that no earlier test or run has used.
fn fresh(kind: DestinationKind) -> Result<Destination> {
    Ok(Destination::new(kind, format!("interop.{:016x}", fastrand::u64(..)))?)
}

async fn next(consumer: &mut dyn Consumer) -> Result<Delivery> {
    Ok(consumer.receive_timeout(PATIENCE).await?.into_delivery().ok_or("no message came")?)
}
