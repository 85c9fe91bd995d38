//! Providers with one fault each. The suite must fail each on the rule that it breaks, and for the
//! right reason. No failure here waits for a timeout.

use jms_conformance::Outcome as CaseOutcome;
use jms_core::backend::{Answer, Attach, Command, Fetch, OperationId, Outcome, Reply, Wait};
use jms_core::{DeliveryMode, Envelope, Headers, Priority, Subscription};

use crate::support::{Reach, Store, wrapped_suite};
use crate::tampering::{Honest, intercepted};

macro_rules! caught {
    ($($provider:ident breaks $rule:literal in $case:literal with $reason:literal;)*) => {
        mod is_caught {$(
            #[tokio::test(flavor = "multi_thread")]
            async fn $provider() {
                super::assert_caught(super::$provider, $rule, $case, $reason).await;
            }
        )*}
    };
}

caught! {
    keeps_nothing_on_disk breaks "REL-1"
        in "durability::persistent_messages_are_kept::queue_restart" with "expected b#2, and got end";
    confirms_before_storing breaks "DEC-1"
        in "durability::persistent_messages_are_kept::queue_crash" with "and got end";
    forgets_acknowledgements breaks "ACK-7"
        in "recovery::what_was_settled_stays_so::client_restart" with "expected c?, and got a";
    repeats_sends breaks "REL-3"
        in "bodies::a_message_can_be_changed_and_sent_again" with "expected b, and got a";
    reorders_a_transaction breaks "ORD-2"
        in "ordering::transactions_keep_the_order_of_their_sends" with "expected 0, and got 9";
    acknowledges_before_the_listener breaks "LSN-3"
        in "listeners::a_failure_redelivers::auto_persistent" with "expected b#2, and got c";
    leaks_uncommitted_sends breaks "TX-3"
        in "transactions::a_send_refused_by_the_provider_undoes_all" with "expected kept, and got lost";
    loses_a_cancelled_receive breaks "DEC-5"
        in "cancellation::a_receive_consumes_nothing::auto_non_persistent" with "expected a, and got b";
    counts_what_nobody_saw breaks "RCV-5"
        in "receiving::a_body_of_the_wrong_kind_stays_next::auto" with "expected a, and got a#4";
    never_flags_a_redelivery breaks "RED-2"
        in "acknowledgement::recover_restarts_from_the_oldest::queue" with "expected b#2, and got b#1";
    drops_what_fails breaks "TX-4"
        in "transactions::each_end_begins_the_next" with "expected b#2, and got c";
    ignores_selectors breaks "SEL-1"
        in "selectors::only_true_selects::topic" with "should be false";
    ignores_expiry breaks "TTL-2"
        in "timing::what_has_expired_is_not_delivered::queue_persistent" with "and got brief";
    ignores_delays breaks "DLY-2"
        in "timing::a_delay_holds_up_no_other_message" with "expected soon, and got later";
    ignores_priorities breaks "ORD-4"
        in "ordering::ten_priorities_are_strict::queue" with "expected 9a, and got 4a";
    ignores_no_local breaks "SUB-4"
        in "topics::no_local_leaves_out_the_whole_connection" with "expected foreign, and got own";
    ignores_repeats breaks "EXT-1"
        in "once_only::a_key_is_remembered_for_each_destination" with "is false, and should be true";
    ignores_unsubscribe breaks "DUR-9"
        in "subscriptions::unsubscribe_deletes_the_backlog::durable" with "expected the error InvalidDestination";
}

async fn assert_caught(
    provider: fn(&Honest, Command) -> Answer,
    rule: &str,
    case: &str,
    reason: &str,
) {
    let case = crate::case(case);
    assert!(case.rules().contains(&rule), "{case:?}");
    let suite =
        wrapped_suite(Store::Directory, Reach::InProcess, move |b| intercepted(b, provider));
    let outcome = suite.run(&case).await;
    assert!(matches!(&outcome, CaseOutcome::Failed(why) if why.contains(reason)), "{outcome:?}");
}

const DONE: Answer = Answer::Now(Ok(Reply::Done));

fn with_headers(mut command: Command, change: fn(&mut Headers)) -> Command {
    if let Command::Send { outgoing, .. } = &mut command {
        let mut headers = outgoing.envelope.headers().clone();
        change(&mut headers);
        outgoing.envelope = Envelope::new(headers, outgoing.envelope.message().clone());
    }
    command
}

fn with_attach(mut command: Command, change: fn(&mut Attach)) -> Command {
    if let Command::Attach(attach) = &mut command {
        change(attach);
    }
    command
}

fn with_outcome(mut command: Command, asked: Outcome, instead: Outcome) -> Command {
    if let Command::Settle { outcome, .. } = &mut command
        && *outcome == asked
    {
        *outcome = instead;
    }
    command
}

fn keeps_nothing_on_disk(honest: &Honest, command: Command) -> Answer {
    honest
        .call(with_headers(command, |headers| headers.delivery_mode = DeliveryMode::NonPersistent))
}

/// Each send waits in a buffer until the link's next command, unless it is the sentinel.
fn confirms_before_storing(honest: &Honest, command: Command) -> Answer {
    let earlier = honest.withheld.lock().take();
    earlier.map(|send| honest.call(send));
    match &command {
        Command::Send { outgoing, .. }
            if outgoing.envelope.message().body().text().ok() != Some("end") =>
        {
            *honest.withheld.lock() = Some(command);
            DONE
        }
        _ => honest.call(command),
    }
}

fn forgets_acknowledgements(honest: &Honest, command: Command) -> Answer {
    honest.call(with_outcome(command, Outcome::Acknowledge, Outcome::Release))
}

fn repeats_sends(honest: &Honest, command: Command) -> Answer {
    if let Command::Send { session, operation, outgoing } = command.clone() {
        honest.call(Command::Send { session, operation: OperationId(!operation.0), outgoing });
    }
    honest.call(command)
}

fn reorders_a_transaction(honest: &Honest, mut command: Command) -> Answer {
    if let Command::Commit(commit) = &mut command {
        commit.sends.reverse();
    }
    honest.call(command)
}

/// Acknowledges what a fetch has brought. The cases that catch this have one session that receives.
fn consumed(honest: &Honest, answer: Answer) -> Answer {
    if let Answer::Now(Ok(Reply::Fetched(transfers))) = &answer
        && let Some(Command::Attach(attach)) = honest.withheld.lock().clone()
    {
        let tags = transfers.iter().map(|transfer| transfer.tag).collect();
        let (session, outcome) = (attach.session, Outcome::Acknowledge);
        honest.call(Command::Settle { session, tags, outcome, lazy: true });
    }
    answer
}

fn noting_attach(honest: &Honest, command: Command) -> Answer {
    if matches!(command, Command::Attach(_)) {
        *honest.withheld.lock() = Some(command.clone());
    }
    honest.call(command)
}

fn acknowledges_before_the_listener(honest: &Honest, command: Command) -> Answer {
    match command {
        Command::Settle { .. } => DONE,
        command => consumed(honest, noting_attach(honest, command)),
    }
}

/// Publishes a transaction's first send before it knows that the commit will succeed.
fn leaks_uncommitted_sends(honest: &Honest, mut command: Command) -> Answer {
    if let Command::Commit(commit) = &mut command
        && !commit.sends.is_empty()
    {
        let (session, operation) = (commit.session, OperationId(!commit.transaction.0));
        honest.call(Command::Send { session, operation, outgoing: commit.sends.remove(0) });
    }
    honest.call(command)
}

fn loses_a_cancelled_receive(honest: &Honest, mut command: Command) -> Answer {
    match &mut command {
        Command::Fetch(fetch) if fetch.waits() => fetch.wait = Wait::ForMessages,
        Command::StopFetching { consumer, .. } => {
            let fetch = Command::Fetch(Fetch::new(*consumer, 1));
            let stopped = honest.call(command);
            consumed(honest, honest.call(fetch));
            return stopped;
        }
        _ => {}
    }
    noting_attach(honest, command)
}

fn counts_what_nobody_saw(honest: &Honest, command: Command) -> Answer {
    honest.call(with_outcome(command, Outcome::Release, Outcome::RetryAfter(Default::default())))
}

fn never_flags_a_redelivery(honest: &Honest, command: Command) -> Answer {
    let mut answer = honest.call(command);
    if let Answer::Now(Ok(Reply::Fetched(offers))) = &mut answer {
        offers.iter_mut().for_each(|offer| offer.delivery_count = 1);
    }
    answer
}

fn drops_what_fails(honest: &Honest, command: Command) -> Answer {
    honest.call(with_outcome(command, Outcome::Retry, Outcome::Acknowledge))
}

fn ignores_selectors(honest: &Honest, command: Command) -> Answer {
    honest.call(with_attach(command, |attach| attach.selector = None))
}

fn ignores_expiry(honest: &Honest, command: Command) -> Answer {
    honest.call(with_headers(command, |headers| headers.expiration = 0))
}

fn ignores_delays(honest: &Honest, command: Command) -> Answer {
    honest.call(with_headers(command, |headers| headers.delivery_time = headers.timestamp))
}

fn ignores_priorities(honest: &Honest, command: Command) -> Answer {
    honest.call(with_headers(command, |headers| headers.priority = Priority::DEFAULT))
}

fn ignores_no_local(honest: &Honest, command: Command) -> Answer {
    honest.call(with_attach(command, |attach| {
        if let Some(Subscription::Plain { no_local }) = &mut attach.subscription {
            *no_local = false;
        }
    }))
}

fn ignores_repeats(honest: &Honest, mut command: Command) -> Answer {
    if let Command::Send { outgoing, .. } = &mut command {
        outgoing.dedup = None;
    }
    honest.call(command)
}

fn ignores_unsubscribe(honest: &Honest, command: Command) -> Answer {
    if matches!(command, Command::Unsubscribe { .. }) { DONE } else { honest.call(command) }
}
