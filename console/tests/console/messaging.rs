//! Sending and receiving.

use crate::support::*;

#[tokio::test]
async fn any_body_arrives_as_it_was_sent() {
    let rig = Rig::new("mem://").await;
    let mut consumer = rig.consumer(Source::queue("a/b c").unwrap()).await;
    let bodies: [(&str, &[u8], bool); 5] = [
        ("application/x-www-form-urlencoded", b"a=1&b=%20", true),
        ("application/json; charset=utf-8", "{\"größe\": 1}".as_bytes(), true),
        ("text/plain", b"", true),
        ("application/x-www-form-urlencoded", b"\x89PNG\0\xff", false),
        ("application/octet-stream", b"abc", false),
    ];
    for (content_type, body, is_text) in bodies {
        let path = "queues/a%2Fb%20c/messages?priority=7&property.n:int=3&group=g";
        let sent =
            rig.client.header("content-type", content_type).api("POST", path, body).await.is(201);
        let id = encoded(sent["id"].as_str().unwrap());
        let saved =
            rig.client.api("GET", &format!("queues/a%2Fb%20c/messages/{id}/body"), ()).await;
        assert_eq!(
            (&*saved.bytes, saved.headers["content-type"].as_bytes()),
            (body, &b"application/octet-stream"[..])
        );
        let message = consumer.receive().await.unwrap().unwrap();
        assert_eq!(
            if is_text { message.text().unwrap().as_bytes() } else { message.bytes().unwrap() },
            body
        );
        assert_eq!(
            (message.priority().level(), message.property("n").unwrap(), message.group()),
            (7, Some(3), Some("g"))
        );
        message.ack().await.unwrap();
    }
}

#[tokio::test]
async fn a_whole_message_keeps_its_types() {
    let Rig { client, console: _console, .. } = Rig::new("mem://").await;
    let message = json!({"map": {"big": i64::MAX, "small": {"type": "short", "value": 2}}, "headers": {"JMSPriority": 9}});
    client
        .header("content-type", "application/vnd.jms-api.message+json")
        .post("queues/q/messages", message.clone())
        .await
        .is(201);
    let lent = client.api("POST", "queues/q/leases", ()).await.is(200);
    assert_eq!(
        (&lent["message"]["map"], &lent["message"]["headers"]["JMSPriority"]),
        (&message["map"], &json!(9))
    );
}

#[tokio::test]
async fn a_key_makes_a_send_safe_to_repeat_after_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    for status in [201, 200] {
        let rig = Rig::new(&jms_api::file_url(directory.path())).await;
        let sent = rig
            .client
            .header("idempotency-key", "order-1")
            .post("queues/q/messages", json!(1))
            .await
            .is(status);
        assert_eq!(sent["duplicate"], status == 200);
        assert_eq!(rig.client.browse("queues/q/messages?").await, ["1"]);
        rig.console.close().await;
        rig.connection.close().await.unwrap();
        rig.factory.close().await.unwrap();
    }
}

#[tokio::test]
async fn a_wrong_send_is_refused_and_sends_nothing() {
    let rig = Rig::new("mem://?max-message-size=1KiB").await;
    for query in ["priority=10", "dealy=5m", "delay=soon", "property.n:int=x", "persistent=no"] {
        rig.client.api("POST", &format!("queues/q/messages?{query}"), "a").await.is(400);
    }
    rig.client.api("POST", "queues/q/messages", vec![0; 1025]).await.is(413);
    rig.client.api("POST", "topics/a.*/messages", "a").await.is(400);
    assert_eq!(rig.client.get("destinations").await["total"], 0);
}

async fn lease(client: &Client, query: &str) -> (String, Value) {
    let lent = client.api("POST", &format!("queues/q/leases?{query}"), ()).await.is(200);
    (
        format!("leases/{}", lent["lease"].as_str().unwrap()),
        json!([lent["message"]["text"], lent["delivery_count"]]),
    )
}

#[tokio::test]
async fn a_long_poll_waits_and_its_message_is_settled_once() {
    let rig = Rig::new("mem://").await;
    rig.client.api("POST", "queues/q/leases?wait=0", ()).await.is(204);
    let sending = async {
        rig.client.once("queues/q", |page| page["consumers"] == 1).await;
        rig.fill("queue:q", 1).await;
    };
    let ((path, seen), ()) = tokio::join!(lease(&rig.client, "wait=5m"), sending);
    assert_eq!(seen, json!(["0", 1]));
    rig.client.api("POST", "queues/q/leases?wait=0", ()).await.is(204);
    for (verb, status) in [("extend?lease=1h", 204), ("ack", 204), ("ack", 404)] {
        rig.client.api("POST", &format!("{path}/{verb}"), ()).await.is(status);
    }
    assert_eq!(rig.client.get("queues/q").await["depth"], 0);
}

#[tokio::test]
async fn only_a_failure_or_a_lease_that_runs_out_spends_an_attempt() {
    let rig = Rig::new("mem://").await;
    rig.fill("queue:q", 1).await;
    let (expired, _) = lease(&rig.client, "lease=20ms").await;
    for (count, verb) in
        [(2, "release"), (2, "fail?reason=later"), (3, "dead-letter?reason=no+stock")]
    {
        let (path, seen) = lease(&rig.client, "lease=1h").await;
        assert_eq!(seen, json!(["0", count]));
        rig.client.api("POST", &format!("{expired}/ack"), ()).await.is(404);
        rig.client.api("POST", &format!("{path}/{verb}"), ()).await.is(204);
    }
    assert_eq!(
        each(&rig.client.get("queues/DLQ.q/reasons").await["reasons"], "reason"),
        json!(["no stock"])
    );
}

#[tokio::test]
async fn a_poll_that_is_abandoned_takes_nothing_and_a_close_returns_what_is_lent() {
    let rig = Rig::new("mem://").await;
    tokio::select! {
        _ = lease(&rig.client, "wait=5m") => panic!("there is no message"),
        _ = rig.client.once("queues/q", |page| page["consumers"] == 1) => {}
    }
    rig.client.once("queues/q", |page| page["consumers"] == 0).await;
    rig.fill("queue:q", 1).await;
    assert_eq!(lease(&rig.client, "lease=1h").await.1, json!(["0", 1]));
    rig.console.close().await;
    let mut consumer = rig.consumer(Source::queue("q").unwrap()).await;
    assert!(consumer.receive().await.unwrap().unwrap().is_redelivered());
}
