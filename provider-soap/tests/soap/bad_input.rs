//! Requests that are malformed or over a limit.

use std::time::Duration;

use jms_provider_soap::{
    Client, Endpoint, Notification, RequestLimits, ServerOptions, Subscribe, Xml, fuzzing,
};
use proptest::prelude::*;

use crate::samples::Sample;
use crate::support::*;

#[tokio::test]
async fn a_bad_notify_gets_a_fault_that_names_the_cause_and_publishes_nothing() {
    let rig = Rig::new().await;
    let mut everything = rig.every_topic().await;
    let (good, numbered) = (notify("<m:a/>"), |count, each: fn(usize) -> String| {
        (0..count).map(each).collect::<String>()
    });
    let with = |payload: String| envelope("", &notify(&payload));
    let laughs = format!("<!DOCTYPE e [<!ENTITY a 'b'>]>{}", with("<m:a>&a;</m:a>".into()));
    for (request, mention) in [
        (String::new(), "not well-formed"),
        (with("<m:a>".into()), "not well-formed"),
        (with("<m:a>&#1;</m:a>".into()), "not well-formed"),
        (envelope("", &good).split_at(300).0.to_owned(), "not well-formed"),
        (laughs, "DTD"),
        (with("<a p:xmlns='urn:u'/>".into()), "named xmlns"),
        (format!("<?xml version='1.0' encoding='EBCDIC-9'?>{}", envelope("", &good)), "EBCDIC-9"),
        (with("<a>".repeat(200_000) + &"</a>".repeat(200_000)), "max-depth"),
        (with(format!("<a>{}</a>", "<b/>".repeat(500_000))), "max-nodes"),
        (with(format!("<a{}/>", numbered(60_000, |n| format!(" a{n}=''")))), "256 attributes"),
        (
            with(numbered(100, |n| format!("<a xmlns:a{n}='u' xmlns:b{n}='u' xmlns:c{n}='u'>"))),
            "256 prefixes",
        ),
        (with(format!("<a>{}</a>", "x".repeat(25 << 20))), "max-request-size"),
        (with(format!("<a>{}</a>", "x".repeat(17 << 20))), "max-message-size"),
        (
            envelope("", &format!("<n:Notify>{}</n:Notify>", holder("a", "<a/>").repeat(1025))),
            "1024 messages",
        ),
        (
            envelope(
                "",
                &format!("<n:Notify>{}{}</n:Notify>", holder("a", "<a/>"), holder("a/*", "<a/>")),
            ),
            "InvalidTopicExpressionFault",
        ),
        (envelope("", "<n:Notify/>"), "no NotificationMessage"),
        (envelope("", "<n:Notify><n:NotificationMessage/></n:Notify>"), "has no Message"),
        (envelope("", &good.repeat(2)), "several elements"),
        (envelope("", ""), "Body is empty"),
        (envelope("<m:must e:mustUnderstand='1'/>", &good), "s:MustUnderstand"),
        (good.replace("n:", "").replace("m:", ""), "s:VersionMismatch"),
    ] {
        post(&rig.broker(), "text/xml", request).await.is_fault(500, mention);
    }
    post(&rig.broker(), XML, b"<a>\xFF</a>".to_vec()).await.is_fault(500, "not valid UTF-8");
    post(&rig.broker(), "text/plain", envelope("", &good)).await.is_fault(415, "text/plain");
    post(&Endpoint::new(format!("{}/other", rig.url)), XML, envelope("", &good))
        .await
        .is_fault(404, "/broker");
    post(&Endpoint::new(format!("{}/factory", rig.url)), XML, envelope("", &good))
        .await
        .is_fault(500, "ActionNotSupported");
    request("PUT", rig.broker().address(), &[("content-type", XML)], envelope("", &good))
        .await
        .is_fault(405, "POST");
    assert_eq!(waiting(&mut everything).await, "");
}

#[tokio::test]
async fn a_bad_subscribe_gets_its_own_fault_and_leaves_nothing() {
    let (rig, inbox) = (Rig::new().await, Inbox::new().await);
    let deep = format!("{}1{}", "(".repeat(100), ")".repeat(100));
    for (old, new, fault) in [
        ("//m:price > 10", "//x:price", "InvalidMessageContentExpressionFault"),
        ("//m:price > 10", &deep, "InvalidMessageContentExpressionFault"),
        ("n:MessageContent", "n:Colour", "InvalidFilterFault"),
        ("REC-xpath-19991116", "xquery", "InvalidMessageContentExpressionFault"),
        ("/Full", "/Simple", "InvalidTopicExpressionFault"),
        ("m:stock//.|m:bond/*/rate", &"x".repeat(300), "TopicNotSupportedFault"),
        ("<n:UseRaw/>", "<m:Fast/>", "UnrecognizedPolicyRequestFault"),
        (
            "<n:UseRaw/>",
            "<Reliable xmlns='urn:jms-api:wsn:1'>urn:example:x</Reliable>",
            "UnsupportedPolicyRequestFault",
        ),
        (
            r#"i:nil="true"/>"#,
            ">soon</n:InitialTerminationTime>",
            "UnacceptableInitialTerminationTimeFault",
        ),
        (
            r#"i:nil="true"/>"#,
            ">-PT1S</n:InitialTerminationTime>",
            "UnacceptableInitialTerminationTimeFault",
        ),
        ("a:Address", "a:Other", "SubscribeCreationFailedFault"),
        (inbox.endpoint().address(), "file:///tmp/x", "not an http"),
        (
            inbox.endpoint().address(),
            "http://www.w3.org/2005/08/addressing/anonymous",
            "pull point",
        ),
        (inbox.endpoint().address(), rig.broker().address(), "itself"),
    ] {
        Sample::new("18")
            .calling(&inbox.endpoint())
            .with(old, new)
            .to(&rig.broker())
            .await
            .is_fault(500, fault);
    }
    let session = rig.direct().await.create_session(jms_core::AckMode::Auto).await.unwrap();
    assert_eq!(session.records("soap/default/resource/").await.unwrap(), []);
}

#[tokio::test]
async fn a_filter_that_costs_too_much_loses_no_message() {
    let (rig, mut inbox) = (Rig::new().await, Inbox::new().await);
    Client::new()
        .subscribe(
            &rig.broker(),
            Subscribe::new(inbox.endpoint()).message_content("//*[//*[//none]]"),
        )
        .await
        .unwrap();
    let wide = |count| {
        Notification::raw(format!("<a>{count}{}</a>", "<b/>".repeat(count)).parse::<Xml>().unwrap())
    };
    Client::new().notify(&rig.broker(), &[wide(3), wide(50), wide(2000)]).await.unwrap();
    assert_eq!(inbox.next().await.payload.text().unwrap(), "2000");
}

#[tokio::test]
async fn a_clients_resources_are_bounded_also_after_a_restart() {
    let (mut rig, client) =
        (Rig::with(ServerOptions::new().max_resources(2), "").await, Client::new());
    let first = client.create_pull_point(&rig.broker()).await.unwrap();
    client.create_pull_point(&rig.broker()).await.unwrap();
    rig.restart().await;
    let error = client.create_pull_point(&rig.broker()).await.unwrap_err();
    assert!(
        error.code() == Some("UnableToCreatePullPointFault")
            && error.to_string().contains("max-resources"),
        "{error}"
    );
    assert!(connect(&rig.soap_url()).await.unwrap_err().to_string().contains("max-resources"));
    client.destroy(&first).await.unwrap();
    client.create_pull_point(&rig.broker()).await.unwrap();
}

#[tokio::test]
async fn requests_that_never_end_are_refused_without_waiting_for_them() {
    let mut limits = RequestLimits::default();
    (limits.max_request_bytes, limits.max_buffered_bytes, limits.max_open_requests) =
        (8192, 8192, 2);
    limits.read_timeout = Duration::from_secs(3600);
    let rig = Rig::with(ServerOptions::new().limits(limits.clone()), "").await;
    let chunk = format!("2710\r\n{}\r\n", "x".repeat(10_000));
    assert!(
        fault_on(unfinished(&rig, "Content-Length: 99999999999", b"").await)
            .await
            .contains("max-request-size")
    );
    assert!(
        fault_on(unfinished(&rig, "Transfer-Encoding: chunked", chunk.as_bytes()).await)
            .await
            .contains("max-request-size")
    );

    let is_refused_for =
        async |limit: &str| post(&rig.broker(), XML, vec![b' '; 5000]).await.text.contains(limit);
    // The probe can be the one that takes the room, so both begin again until the other has it.
    let mut held = Vec::new();
    for (limit, sent) in [("max-buffered-size", 4000), ("max-open-requests", 0)] {
        let earlier = held.len();
        until(async || {
            held.truncate(earlier);
            held.push(unfinished(&rig, "Content-Length: 8000", &vec![b' '; sent]).await);
            is_refused_for(limit).await
        })
        .await;
    }
    drop(held);
    until(async || is_refused_for("not well-formed").await).await;

    limits.read_timeout = Duration::from_secs(2);
    let rig = Rig::with(ServerOptions::new().limits(limits), "").await;
    assert!(
        fault_on(unfinished(&rig, "Content-Length: 9", b"<").await).await.contains("read-timeout")
    );
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]
    #[test]
    fn a_damaged_sample_is_read_or_refused_in_good_xml(
        number in proptest::sample::select(vec!["01", "04", "05", "06", "10", "12", "13", "18", "19", "23"]),
        edits in proptest::collection::vec((any::<proptest::sample::Index>(), 0..9usize, "[<>&:/\"' a-z=\u{1}é]{0,3}"), 1..4),
    ) {
        let mut bytes = Sample::new(number).bytes;
        for (at, removed, inserted) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..(at + removed).min(bytes.len()), inserted.bytes());
        }
        fuzzing::envelope(&bytes);
    }
}
