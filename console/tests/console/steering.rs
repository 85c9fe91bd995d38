//! What an operator does.

use std::time::Duration;

use jms_api::{Recurrence, Schedule};

use crate::support::*;

#[tokio::test]
async fn one_some_or_all_are_counted_moved_and_deleted() {
    let rig = Rig::new("mem://").await;
    rig.fill("queue:q", 6).await;
    let (client, ids) =
        (&rig.client, each(&rig.client.get("queues/q/messages").await["messages"], "id"));
    assert_eq!(client.sweep("queues/q/purge", json!({"dry_run": true})).await["messages"], 6);
    assert_eq!(
        client.sweep("queues/q/purge", json!({"ids": [ids[0], ids[2]]})).await["messages"],
        2
    );
    assert_eq!(
        client.sweep("queues/q/move", json!({"selector": "n > 3", "to": "queue:r"})).await["messages"],
        2
    );
    assert_eq!(client.browse("queues/q/messages?").await, ["1", "3"]);
    assert_eq!(client.browse("queues/r/messages?").await, ["4", "5"]);
    assert_eq!(client.sweep("queues/q/purge", json!({"limit": 1})).await["messages"], 1);
    let from_windows: Vec<_> =
        "\u{feff}{\"dry_run\": true}\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(client.api("POST", "queues/q/purge", from_windows).await.status < 300);
    assert!(client.api("DELETE", "queues/q", ()).await.status < 300);
    client.once("queues/q", |page| page["depth"] == 0).await;
}

#[tokio::test]
async fn messages_that_have_one_id_are_shown_and_deleted_apart() {
    let Rig { client, .. } = &Rig::new("mem://").await;
    let whole = client.header("content-type", "application/vnd.jms-api.message+json");
    for (text, id) in [("a", "ID:1"), ("b", "ID:1"), ("c", "ID:2"), ("d", "ID:1"), ("e", "ID:3")] {
        let message = json!({"text": text, "headers": {"JMSMessageID": id}});
        whole.post("queues/q/messages", message).await.is(201);
    }
    let second = client.get("queues/q/messages").await["messages"][1].clone();
    let path = format!("queues/q/messages/ID:1?from={}", second["from"].as_str().unwrap());
    let shown = client.get(&path).await;
    assert_eq!((&shown["preview"], &shown["place"]), (&json!("b"), &second["place"]));
    client.sweep("queues/q/purge", json!({"ids": ["ID:1"], "places": [second["place"]]})).await;
    assert_eq!(client.browse("queues/q/messages?").await, ["a", "c", "d", "e"]);
    client.sweep("queues/q/purge", json!({"ids": ["ID:1", "ID:2"]})).await;
    assert_eq!(client.browse("queues/q/messages?").await, ["e"]);
}

#[tokio::test]
async fn what_changes_something_ignores_no_field() {
    let rig = Rig::new("mem://").await;
    rig.fill("queue:q", 1).await;
    let requests = [
        "DELETE queues/q",
        "POST queues/q/pause",
        "POST queues/q/leases",
        "POST leases/l/ack",
        "DELETE queues/q/delayed/k",
        "DELETE schedules/s",
        "POST schedules/s/run",
        "DELETE connections/1",
        "DELETE jobs/j",
    ];
    for (method, path) in requests.map(|line| line.split_once(' ').unwrap()) {
        let in_the_query = rig.client.api(method, &format!("{path}?dry_run=true"), ()).await;
        let in_the_body = rig.client.api(method, path, r#"{"dry_run": true}"#).await;
        assert_eq!((in_the_query.status, in_the_body.status), (400, 400), "{method} {path}");
    }
    rig.client.post("queues/q/messages?ttl=1&delay=2", json!(0)).await.is(400);
    assert_eq!(rig.client.browse("queues/q/messages?").await, ["0"]);
}

#[tokio::test]
async fn a_slip_never_means_every_message() {
    let rig = Rig::new("mem://").await;
    rig.fill("queue:q", 2).await;
    for body in [
        "",
        "[]",
        "null",
        r#"{"selecter": "n = 0"}"#,
        r#"{"selector": " "}"#,
        r#"{"selector": null}"#,
        r#"{"ids": []}"#,
        r#"{"ids": null}"#,
        r#"{"places": ["first"]}"#,
        r#"{"to": "queue:r"}"#,
    ] {
        assert_eq!(rig.client.api("POST", "queues/q/purge", body).await.status, 400, "{body}");
    }
    rig.client.post("queues/q/purge?selector=n=0", json!({})).await.is(400);
    rig.client.api("DELETE", "queues/q?selector=n=0", ()).await.is(400);
    rig.client.post("queues/q/move", json!({})).await.is(400);
    assert_eq!(
        rig.client.sweep("queues/q/purge", json!({"ids": ["x') OR TRUE OR JMSType IN ('"]})).await
            ["messages"],
        0
    );
    assert_eq!(rig.client.browse("queues/q/messages?").await, ["0", "1"]);
}

#[tokio::test]
async fn dead_letters_are_grouped_and_one_group_is_sent_back() {
    let rig = Rig::new("mem://").await;
    rig.fill("queue:q", 3).await;
    let mut consumer = rig.consumer(Source::queue("q").unwrap()).await;
    for reason in ["it's late", "no stock", "it's late"] {
        consumer.receive().await.unwrap().unwrap().dead_letter(reason).await.unwrap();
    }
    let groups = rig.client.get("queues/DLQ.q/reasons").await["reasons"].clone();
    assert_eq!(
        (each(&groups, "reason"), each(&groups, "count")),
        (json!(["it's late", "no stock"]), json!([2, 1]))
    );
    assert_eq!(
        rig.client.sweep("queues/DLQ.q/redrive", json!({"selector": groups[0]["selector"]})).await
            ["messages"],
        2
    );
    assert_eq!(rig.client.browse("queues/q/messages?").await, ["0", "2"]);

    consumer
        .receive()
        .await
        .unwrap()
        .unwrap()
        .retry_after(Duration::from_secs(3600))
        .await
        .unwrap();
    assert_eq!(rig.client.sweep("queues/q/retry", json!({})).await["messages"], 1);
    assert_eq!(consumer.receive().await.unwrap().unwrap().text().unwrap(), "0");
}

#[tokio::test]
async fn delays_schedules_and_connections_are_ended() {
    let rig = Rig::new("mem://").await;
    let client = &rig.client;
    client.post("topics/t/messages?delay=1h&delay_key=a/b", json!(0)).await.is(201);
    assert_eq!(
        each(&client.get("topics/t/messages").await["messages"], "delay_key"),
        json!(["a/b"])
    );
    for status in [204, 404] {
        client.api("DELETE", "topics/t/delayed/a%2Fb", ()).await.is(status);
    }

    let session = rig.connection.create_session(AckMode::Auto).await.unwrap();
    let (yearly, queue) = (
        Recurrence::every(Duration::from_secs(1 << 25)).unwrap(),
        Destination::queue("q").unwrap(),
    );
    session.put_schedule(Schedule::new("s", yearly, &queue, Message::text("a"))).await.unwrap();
    assert_eq!(each(&client.get("schedules").await["schedules"], "name"), json!(["s"]));
    client.api("POST", "schedules/s/run", ()).await.is(200);
    client.api("DELETE", "schedules/s", ()).await.is(204);
    client.api("POST", "schedules/s/run", ()).await.is(404);
    assert_eq!(client.browse("queues/q/messages?").await, ["a"]);

    // The second is the API's own, which it makes again.
    let ids = each(&client.get("connections").await["connections"], "id");
    for id in ids.as_array().unwrap() {
        client.api("DELETE", &format!("connections/{id}"), ()).await.is(204);
    }
    let lost = session.schedules().await.unwrap_err();
    assert_eq!(
        (ids.as_array().unwrap().len(), lost.kind()),
        (2, jms_api::ErrorKind::ConnectionLost)
    );
    assert_eq!(
        each(&client.get("connections").await["connections"], "holder"),
        json!(["the JSON API"])
    );
}
