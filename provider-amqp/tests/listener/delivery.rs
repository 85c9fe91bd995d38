//! Credit, outcomes and transactions.

use fe2o3_amqp_types::definitions::{self, AmqpError, Role, SenderSettleMode};
use fe2o3_amqp_types::messaging::{
    Accepted, DeliveryState, DistributionMode, Modified, Outcome, Rejected, Released, Source,
    Target,
};
use fe2o3_amqp_types::performatives::{Attach, Begin, Close, End, Flow, Performative};
use fe2o3_amqp_types::transaction::TransactionalState;
use jms_provider_amqp::ServerOptions;

use crate::Rig;
use crate::client::*;

fn modified(failed: bool, undeliverable: bool) -> DeliveryState {
    DeliveryState::Modified(Modified {
        delivery_failed: Some(failed),
        undeliverable_here: Some(undeliverable),
        message_annotations: None,
    })
}

/// A client, and its receiver of a queue that has these messages.
fn with_queue(rig: &Rig, texts: &[&str]) -> (Client, u32) {
    let mut client = rig.client();
    let out = client.sender("q");
    texts.iter().for_each(|one| client.send(out, &text(one)));
    let receiver = client.receiver("q");
    (client, receiver)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_gets_what_its_credit_allows_and_a_drain_ends_its_wait() {
    let rig = Rig::new().await;
    let (mut client, receiver) = with_queue(&rig, &["a", "b", "c"]);
    assert_eq!(client.drain(receiver, 2).iter().map(Got::text).collect::<Vec<_>>(), ["a", "b"]);
    client.grant(receiver, 5, false);
    assert_eq!(client.next().text(), "c");
    client.send(0, &text("d"));
    assert_eq!(client.next().text(), "d");
    assert!(client.drain(receiver, 3).is_empty());
    client.send(0, &text("e"));
    let (mut other, own) = with_queue(&rig, &[]);
    assert_eq!(other.texts(own), ["e"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn consumers_take_turns_though_the_next_one_has_drained_and_asked_again() {
    let rig = Rig::new().await;
    let mut clients = [with_queue(&rig, &[]), with_queue(&rig, &[])];
    for (turn, body) in ["a", "b", "c", "d"].into_iter().enumerate() {
        for at in [turn + 1, turn] {
            let (client, receiver) = &mut clients[at % 2];
            assert!(client.drain(*receiver, 5).is_empty());
            client.grant(*receiver, 5, false);
            // The server takes frames in order, so once it has answered this, the consumer waits.
            client.sender("other");
        }
        let (client, _) = &mut clients[turn % 2];
        client.send(0, &text(body));
        assert_eq!(client.next().text(), body);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_outcome_decides_a_messages_fate() {
    let rig = Rig::new().await;
    let (mut client, receiver) = with_queue(
        &rig,
        &["accepted", "released", "modified", "failed", "rejected", "undeliverable"],
    );
    let error = Some(definitions::Error::new(
        AmqpError::InternalError,
        Some("no such customer".into()),
        None,
    ));
    let outcomes = [
        Accepted {}.into(),
        Released {}.into(),
        modified(false, false),
        modified(true, false),
        DeliveryState::Rejected(Rejected { error }),
        modified(true, true),
    ];
    for (got, outcome) in client.drain(receiver, 6).iter().zip(outcomes) {
        client.settle(got.id, outcome);
    }
    let again: Vec<_> =
        client.drain(receiver, 6).iter().map(|got| (got.text(), got.failures())).collect();
    assert_eq!(again, [("released".into(), 0), ("modified".into(), 0), ("failed".into(), 1)]);
    let letters = client.receiver("DLQ.q");
    let letters = client.drain(letters, 6);
    assert_eq!(letters.iter().map(Got::text).collect::<Vec<_>>(), ["rejected", "undeliverable"]);
    assert!(letters[0].has("x-opt-JMS_DeadLetterReason") && letters[0].has("no such customer"));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_client_leaves_unsettled_comes_again_flagged_and_spends_no_attempt() {
    let rig = Rig::with("mem://?max-deliveries=1", ServerOptions::new()).await;
    let (mut client, receiver) = with_queue(&rig, &["a"]);
    assert_eq!(client.drain(receiver, 1)[0].failures(), 0);
    client.detach(receiver, true);
    let receiver = client.receiver("q");
    assert_eq!(client.drain(receiver, 1)[0].failures(), 1);
    client.say(&Close { error: None });
    assert_eq!(client.closed(), "");

    let (mut client, receiver) = with_queue(&rig, &["b"]);
    assert_eq!(client.texts(receiver), ["a", "b"]);
    drop(client);
    let (mut client, receiver) = with_queue(&rig, &[]);
    client.grant(receiver, 2, false);
    let a = client.next();
    client.settle(a.id, Accepted {});
    let b = client.next();
    assert_eq!((a.text(), b.text(), b.failures()), ("a".into(), "b".into(), 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_takes_effect_whole_or_not_at_all() {
    let rig = Rig::new().await;
    let (mut client, receiver) = with_queue(&rig, &["order"]);
    let (out, bills) = (client.sender("bills"), client.receiver("bills"));
    let nowhere = client.sender("temp-queue:gone");
    for (round, (to, rolls_back)) in
        [(out, true), (nowhere, false), (out, false)].into_iter().enumerate()
    {
        client.grant(receiver, 1, false);
        let (got, transaction) = (client.next(), client.declare());
        assert_eq!(got.failures(), round as u32);
        let outcome = Some(Outcome::Accepted(Accepted {}));
        client.settle(
            got.id,
            DeliveryState::TransactionalState(TransactionalState {
                txn_id: transaction.1.clone(),
                outcome,
            }),
        );
        client.send_in(&transaction, out, &text("bill"));
        client.send_in(&transaction, to, &text("copy"));
        assert!(client.texts(bills).is_empty());
        match client.discharge(transaction.clone(), rolls_back) {
            refused if to == nowhere => {
                assert!(refusal(refused).starts_with("amqp:transaction:rollback"))
            }
            outcome => assert!(outcome.is_accepted()),
        }
        assert!(
            refusal(client.discharge(transaction, false))
                .starts_with("amqp:transaction:unknown-id")
        );
    }
    assert_eq!(client.texts(bills), ["bill", "copy"]);
    client.detach(receiver, true);
    let receiver = client.receiver("q");
    assert!(client.texts(receiver).is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_in_which_a_send_was_refused_cannot_commit() {
    let rig = Rig::with("mem://?max-transaction-size=4KiB", ServerOptions::new()).await;
    let (mut client, receiver) = with_queue(&rig, &[]);
    let transaction = client.declare();
    (0..3).for_each(|_| client.send_in(&transaction, 0, &text(&"x".repeat(2000))));
    assert!(refusal(client.discharge(transaction, false)).contains("max-transaction-size"));
    assert!(client.texts(receiver).is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_browser_sees_every_page_and_consumes_nothing() {
    let rig = Rig::new().await;
    let texts: Vec<_> = (0..2500).map(|number| number.to_string()).collect();
    let (mut client, receiver) =
        with_queue(&rig, &Vec::from_iter(texts.iter().map(String::as_str)));
    let browser = Source { distribution_mode: Some(DistributionMode::Copy), ..source("q") };
    let browser = client.try_receiver("browser", browser).unwrap();
    assert_eq!(client.texts(browser), texts);
    assert_eq!(client.texts(receiver), texts);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_presettled_consumer_holds_nothing_and_a_refused_presettled_send_ends_its_link() {
    let rig = Rig::new().await;
    let (mut client, receiver) = with_queue(&rig, &["a"]);
    let attach = Attach {
        snd_settle_mode: SenderSettleMode::Settled,
        source: Some(Box::new(source("q"))),
        ..link("once", Role::Receiver)
    };
    let (once, _) = client.attach(attach).unwrap();
    assert_eq!(client.texts(once), ["a"]);
    client.detach(once, true);
    assert!(client.texts(receiver).is_empty());

    let anywhere = client.try_sender(Target::default()).unwrap();
    client.transfer(anywhere, &text("to nowhere"), true, None);
    assert!(client.detached().starts_with("amqp:not-found"));
}

#[tokio::test(flavor = "multi_thread")]
async fn sessions_come_and_go_on_one_connection() {
    let rig = Rig::new().await;
    let (mut client, receiver) = with_queue(&rig, &["a"]);
    for channel in (1..100).chain(1..100) {
        client.write(
            &[frame(0, channel, &begin(), &[]), frame(0, channel, &End { error: None }, &[])]
                .concat(),
        );
        let begun = client.wait_for(|one| {
            if let Performative::Begin(Begin { remote_channel, .. }) = one {
                remote_channel
            } else {
                None
            }
        });
        assert_eq!(begun, channel);
        client.wait_for(|one| matches!(one, Performative::End(_)).then_some(()));
    }
    assert_eq!(client.texts(receiver), ["a"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn transfers_wait_for_the_clients_window_and_a_drains_answer_waits_for_them() {
    let rig = Rig::new().await;
    let (mut client, receiver) = with_queue(&rig, &["a", "b"]);
    let flow = |window: u32, link: Option<u32>| Flow {
        next_incoming_id: Some(0),
        incoming_window: window,
        next_outgoing_id: 2,
        outgoing_window: 100,
        handle: link.map(Into::into),
        delivery_count: link.map(|_| 0),
        link_credit: link.map(|_| 5),
        available: None,
        drain: link.is_some(),
        echo: false,
        properties: None,
    };
    client.say(&flow(1, Some(receiver)));
    assert_eq!(client.next().text(), "a");
    client.say(&flow(10, None));
    assert!(matches!(client.wait_for(Some), Performative::Transfer(_)));
    assert!(matches!(
        client.wait_for(Some),
        Performative::Flow(Flow { drain: true, delivery_count: Some(5), .. })
    ));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_that_waits_comes_before_one_whose_credit_arrives_with_the_message() {
    let rig = Rig::new().await;
    let mut client = rig.client();
    let (out, first) = (client.sender("q"), client.receiver("q"));
    let second = client.try_receiver("second", source("q")).unwrap();
    client.grant(first, 10, false);
    // The credit has become a fetch by the time that a later frame is answered.
    client.sender("other");
    client.in_one_write(|client| {
        client.grant(second, 10, false);
        client.transfer(out, &text("a"), true, None);
    });
    let handle = client.wait_for(|one| match one {
        fe2o3_amqp_types::performatives::Performative::Transfer(transfer) => {
            Some(transfer.handle.0)
        }
        _ => None,
    });
    assert_eq!(handle, first);
}
