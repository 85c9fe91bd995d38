//! Clients that misbehave get a clear end, and the others carry on.

use std::io::{Read, Write};
use std::time::Duration;

use fe2o3_amqp_types::messaging::Accepted;
use fe2o3_amqp_types::performatives::{End, Open, Performative};
use jms_core::{AckMode, Destination, Message};
use jms_provider_amqp::{AmqpProvider, Listener, ServerOptions};

use crate::client::*;
use crate::{Rig, open};

fn assert_served(client: &mut Client) {
    let (out, receiver) = (client.sender("well"), client.receiver("well"));
    client.send(out, &text("still here"));
    assert!(client.texts(receiver).contains(&"still here".to_owned()));
}

fn assert_hung_up_on(client: &mut Client) {
    let ended = client.socket.read_to_end(&mut Vec::new());
    assert!(
        ended.is_ok()
            || ended.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_malformed_or_oversized_frame_closes_its_connection_alone() {
    let rig = Rig::new().await;
    let mut bystander = rig.client();
    let deep = [b"\0\0\x4e\x29\x02\0\0\0".to_vec(), [0, 0x44].repeat(10_000), vec![0x40]].concat();
    for (bytes, mention) in [
        (b"\x7f\xff\xff\xff\x02\0\0\0".to_vec(), "the limit is 131072"),
        (b"\0\0\0\x04\x02\0\0\0".to_vec(), "impossible size"),
        (b"\0\0\0\x0b\x02\0\0\0abc".to_vec(), "malformed"),
        (deep, "malformed"),
        (frame(0, 9, &link("x", fe2o3_amqp_types::definitions::Role::Sender), &[]), "no session"),
        (frame(0, 0, &begin(), &[]), "not free"),
    ] {
        let mut client = rig.client();
        client.write(&bytes);
        let told = client.closed();
        assert!(
            told.starts_with("amqp:connection:framing-error") && told.contains(mention),
            "{told}"
        );
        assert_hung_up_on(&mut client);
    }
    let (mut browser, mut answer) = (Client::silent(rig.address), [0; 8]);
    browser.write(b"GET / HT");
    browser.socket.read_exact(&mut answer).unwrap();
    assert!(answer.starts_with(b"AMQP"));
    assert_served(&mut bystander);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_malformed_or_oversized_message_is_rejected_and_its_link_goes_on() {
    let rig = Rig::with("mem://?max-message-size=1KiB", ServerOptions::new()).await;
    let mut client = rig.client();
    let out = client.sender("q");
    for (payload, condition) in [
        (b"no sections".to_vec(), "amqp:decode-error"),
        ([text("two"), text("messages")].concat(), "amqp:decode-error"),
        (text(&"x".repeat(2000)), "amqp:resource-limit-exceeded"),
        (text(&"x".repeat(3 << 20)), "amqp:link:message-size-exceeded"),
    ] {
        assert!(refusal(client.try_send(out, &payload)).starts_with(condition));
    }
    client.send(out, &text("fits"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_never_reads_is_given_up_and_its_messages_come_again() {
    let rig = Rig::with("mem://", ServerOptions::new().idle_timeout(Duration::from_secs(2))).await;
    let queue = Destination::queue("q").unwrap();
    let producer = rig.session.create_producer(&queue).await.unwrap();
    for _ in 0..48 {
        producer.send(Message::bytes(vec![0; 1 << 20])).await.unwrap();
    }
    let mut client = rig.client();
    let receiver = client.receiver("q");
    client.grant(receiver, 1000, false);
    while client.socket.write_all(&[0, 0, 0, 8, 2, 0, 0, 0]).is_ok() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let (mut consumer, mut flagged) = (rig.session.create_consumer(queue.into()).await.unwrap(), 0);
    for _ in 0..48 {
        flagged += usize::from(consumer.receive().await.unwrap().unwrap().is_redelivered());
    }
    assert!((1..48).contains(&flagged), "{flagged}");
}

#[tokio::test(flavor = "multi_thread")]
async fn heartbeats_are_sent_and_a_silent_client_is_given_up() {
    let options = ServerOptions::new()
        .idle_timeout(Duration::from_secs(2))
        .handshake_timeout(Duration::from_secs(2));
    let rig = Rig::with("mem://", options).await;
    let mut stranger = Client::silent(rig.address);
    let mut client =
        Client::open(rig.address, None, &Open { idle_time_out: Some(100), ..open_as("x") })
            .unwrap();
    assert_eq!(client.body(), Some(Vec::new()));
    assert!(client.closed().contains("idle-timeout"));
    assert_hung_up_on(&mut stranger);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_connections_ends_none_that_is_open_and_keeps_nobody_out() {
    let rig = Rig::with(
        "mem://",
        ServerOptions::new().max_connections(4).handshake_timeout(Duration::from_secs(3600)),
    )
    .await;
    let mut early = rig.client();
    let mut flood: Vec<_> = (0..100).map(|_| Client::silent(rig.address)).collect();
    flood[..96].iter_mut().for_each(assert_hung_up_on);
    let mut late = [(); 3].map(|()| rig.client());
    let refused = Client::open(rig.address, None, &open_as("x")).err().unwrap();
    assert!(
        refused.starts_with("amqp:resource-limit-exceeded") && refused.contains("max-connections"),
        "{refused}"
    );
    late.iter_mut().chain([&mut early]).for_each(assert_served);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_takes_the_servers_memory_is_closed() {
    let rig = Rig::with("mem://", ServerOptions::new().max_buffered_bytes(1 << 20)).await;
    let (mut greedy, mut bystander) = (rig.client(), rig.client());
    let (out, transaction) = (greedy.sender("q"), greedy.declare());
    (0..3).for_each(|_| greedy.send_in(&transaction, out, &text(&"x".repeat(300_000))));
    greedy.transfer(out, &text(&"x".repeat(900_000)), false, None);
    assert!(greedy.closed().contains("max-buffered-size"));
    assert_served(&mut bystander);
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_is_served_and_a_closing_server_says_so() {
    let (rig, file) = (Rig::new().await, tempfile::NamedTempFile::new().unwrap());
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    std::fs::write(&file, made.cert.pem()).unwrap();
    let listener = Listener::bind("127.0.0.1:0")
        .await
        .unwrap()
        .tls(made.cert.pem(), made.signing_key.serialize_pem())
        .unwrap();
    let url = format!(
        "amqps://localhost:{}?ca-file={}",
        listener.local_addr().port(),
        file.path().display()
    );
    rig.server.listen(listener).unwrap();
    let connection = open(&AmqpProvider::new(), &url).await.connect().await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let producer = session.create_producer(&Destination::queue("q").unwrap()).await.unwrap();
    producer.send(Message::text("x".repeat(1 << 20))).await.unwrap();
    connection.close().await.unwrap();

    let mut client = rig.client();
    let receiver = client.receiver("q");
    assert_eq!(client.texts(receiver)[0].len(), 1 << 20);
    let closing = tokio::spawn(rig.close());
    assert_eq!(client.closed(), "amqp:connection:forced: the server is shutting down");
    drop(client);
    closing.await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_send_that_waits_for_room_outlives_its_link_and_holds_up_no_other() {
    for ends_the_session in [false, true] {
        let rig = Rig::with("mem://?max-messages=1&send-timeout=1h", ServerOptions::new()).await;
        let mut client = rig.client();
        let out = client.sender("q");
        client.send(out, &text("first"));
        client.transfer(out, &text("second"), true, None);
        if ends_the_session {
            client.say(&End { error: None });
            let end = client
                .wait_for(|one| if let Performative::End(end) = one { Some(end) } else { None });
            assert!(told(end.error).contains("still wait"));
            client.say(&begin());
        } else {
            assert!(client.detach(out, true).contains("still wait"));
        }
        let receiver = client.receiver("q");
        for expected in ["first", "second"] {
            client.grant(receiver, 1, false);
            let got = client.next();
            assert_eq!(got.text(), expected);
            client.settle(got.id, Accepted {});
        }
    }
}
