//! The overview, why messages wait, and browsing.

use std::time::Duration;

use crate::support::*;

const AN_HOUR: Duration = Duration::from_secs(3600);

async fn expect_causes(rig: &Rig, causes: Value) -> Value {
    rig.client.once("queues/q", |page| each(&page["reasons"], "cause") == causes).await
}

#[tokio::test]
async fn the_overview_has_problems_first_and_then_rates() {
    let directory = tempfile::tempdir().unwrap();
    let rig = Rig::new(&jms_api::file_url(directory.path())).await;
    assert_eq!(rig.client.get("overview").await["problems"], json!([]));
    let mut consumer = rig.consumer(Source::queue("served").unwrap()).await;
    rig.fill("queue:served", 1).await;
    consumer.receive().await.unwrap().unwrap().dead_letter("why").await.unwrap();
    rig.fill("queue:forgotten", 3).await;
    let overview = rig
        .client
        .once("overview", |all| all["depth"] == 4 && all["out_per_second"].as_f64() > Some(0.))
        .await;
    assert_eq!(
        each(&overview["problems"], "destination"),
        json!(["queue:DLQ.served", "queue:forgotten"])
    );
    assert_eq!(overview["dead_letters"], 1);
    assert!(
        overview["disk_bytes"].as_u64() > Some(0) && overview["history"][0]["depth"].is_u64(),
        "{overview}"
    );
}

#[tokio::test]
async fn destinations_come_sorted_and_in_pages() {
    let rig = Rig::new("mem://").await;
    for n in 1..=30 {
        rig.fill(&format!("queue:Orders.{n}"), n).await;
    }
    let page = rig
        .client
        .once("destinations?search=orders.2&sort=depth&offset=1&limit=2", |page| {
            page["total"] == 11
        })
        .await;
    assert_eq!(each(&page["destinations"], "depth"), json!([28, 27]));
}

#[tokio::test]
async fn a_queue_says_that_it_is_full_paused_or_unread() {
    let rig = Rig::new("mem://?max-messages=2").await;
    expect_causes(&rig, json!([])).await;
    rig.fill("queue:q", 2).await;
    rig.client.api("POST", "queues/q/pause", ()).await.is(204);
    let page = expect_causes(&rig, json!(["full", "paused", "no_consumer"])).await;
    assert_eq!(page["policy"]["max-messages"], "2");
    rig.client.api("POST", "queues/q/resume", ()).await.is(204);
    let _picky = rig.consumer(Source::queue("q").unwrap().selector("n = 1")).await;
    let page = expect_causes(&rig, json!(["full", "no_selector_matches"])).await;
    assert_eq!(
        page["reasons"][1]["text"],
        "No consumer's selector matches 1 message at the front."
    );
}

#[tokio::test]
async fn a_queue_says_that_it_backs_off_holds_a_group_or_is_limited() {
    let rig = Rig::new("mem://?rate=1000/s&max-in-flight=1").await;
    for query in ["group=a", "group=a", "delay=1h"] {
        rig.client.post(&format!("queues/q/messages?{query}"), json!(0)).await.is(201);
    }
    let mut consumer = rig.consumer(Source::queue("q").unwrap()).await;
    let held = consumer.receive().await.unwrap().unwrap();
    let page =
        expect_causes(&rig, json!(["group_held", "rate_limit", "in_flight_limit", "delayed"]))
            .await;
    assert_eq!(each(&page["holders"], "in_flight"), json!([1]));
    held.retry_after(AN_HOUR).await.unwrap();
    expect_causes(&rig, json!(["backing_off", "group_held", "rate_limit", "delayed"])).await;
    let page = rig.client.get("queues/q/messages").await;
    assert_eq!(each(&page["messages"], "state"), json!(["backing_off", "ready", "delayed"]));
}

#[tokio::test]
async fn a_queue_says_that_a_consumer_is_stuck_on_an_old_message() {
    let rig = Rig::new("mem://").await;
    let described = rig.client.header("content-type", "application/vnd.jms-api.message+json");
    described.post("queues/q/messages", json!({"headers": {"JMSTimestamp": 1000}})).await.is(201);
    let _held = rig.consumer(Source::queue("q").unwrap()).await.receive().await.unwrap();
    expect_causes(&rig, json!(["behind"])).await;
}

#[tokio::test]
async fn a_deep_queue_is_searched_and_nothing_is_consumed() {
    let rig = Rig::new("mem://").await;
    rig.fill("queue:q", 20_000).await;
    let page = rig.client.get("queues/q/messages?limit=2").await;
    assert_eq!(each(&page["messages"], "preview"), json!(["0", "1"]));
    assert_eq!(
        rig.client.browse("queues/q/messages?limit=1&selector=n=5+OR+n=19999").await,
        ["5", "19999"]
    );
    assert_eq!(rig.client.browse("queues/q/messages?contains=7777").await, ["7777", "17777"]);
    let refusal = rig.client.api("GET", "queues/q/messages?selector=n+==+1", ()).await.is(400);
    assert_eq!(refusal["kind"], "InvalidSelector");
    rig.client.api("GET", "queues/q/messages/ID:none", ()).await.is(404);
    let first = rig.consumer(Source::queue("q").unwrap()).await.receive().await.unwrap().unwrap();
    assert_eq!((first.text().unwrap(), first.delivery_count()), ("0", 1));
}

#[tokio::test]
async fn a_topic_shows_its_subscriptions_and_its_past_from_the_disk() {
    let directory = tempfile::tempdir().unwrap();
    let rig =
        Rig::new(&format!("{}?retain=1d&cache-size=0", jms_api::file_url(directory.path()))).await;
    rig.consumer(Source::shared_durable("t", "late").unwrap().selector("n > 4997"))
        .await
        .close()
        .await
        .unwrap();
    rig.fill("topic:t", 5000).await;
    let topic = rig.client.once("topics/t", |page| page["retained"] == 5000).await;
    let id = &topic["subscriptions"][0]["subscription"]["id"];
    assert_eq!(rig.client.get(&format!("topics/t?subscription={id}")).await["depth"], 2);
    assert_eq!(
        rig.client.browse(&format!("topics/t/messages?subscription={id}")).await,
        ["4998", "4999"]
    );
    let all: Vec<_> = (0..5000).map(|n| n.to_string()).collect();
    assert_eq!(rig.client.browse("topics/t/messages?retained=true&limit=700").await, all);
}
