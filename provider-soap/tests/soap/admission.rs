//! Who gets in, and how little of a request is read before that is known.

use jms_core::ErrorKind;
use jms_provider_soap::{Client, Endpoint, NotificationConsumer, RequestLimits, ServerOptions};

use crate::security::{token, with_users};
use crate::support::*;

async fn notify_with(to: &str, headers: &[(&str, &str)], text: &str) -> Answer {
    let headers = [headers, &[("content-type", XML)]].concat();
    request("POST", to, &headers, envelope("", &notify(text))).await
}

#[tokio::test]
async fn another_sites_page_is_refused_and_a_proxy_of_the_public_url_is_not() {
    let rig = Rig::with(ServerOptions::new().public_url("https://mq.example/jms"), "").await;
    let (mut everything, broker) = (rig.every_topic().await, rig.broker());
    let (host, origin) = (("host", "other.example"), ("origin", "http://other.example"));
    notify_with(broker.address(), &[host], "host").await.is_fault(403, "Host");
    notify_with(broker.address(), &[origin], "origin").await.is_fault(403, "Origin");
    for path in ["metrics", "broker?wsdl"] {
        request("GET", &format!("{}/{path}", rig.url), &[host], "").await.is_fault(403, "Host");
    }
    notify_with(broker.address(), &[("host", "localhost:1")], "tunnel").await;
    notify_with(broker.address(), &[("host", "mq.example")], "proxy").await;
    assert_eq!(waiting(&mut everything).await, "tunnel proxy");
}

#[tokio::test]
async fn a_router_that_is_not_told_its_clients_admits_them_only_if_asked_to() {
    let options = ServerOptions::new;
    for (options, is_admitted) in [(options(), false), (options().without_authentication(), true)] {
        let rig = Rig::with(options, "").await;
        let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("soap://{}", socket.local_addr().unwrap());
        tokio::spawn(axum::serve(socket, rig.server.router()).into_future());
        let refusal = connect(&url).await.err();
        assert_eq!(refusal.is_none(), is_admitted, "{refusal:?}");
        assert!(refusal.is_none_or(|error| error.to_string().contains("ConnectInfo")));
    }
}

#[tokio::test]
async fn credentials_are_judged_without_waiting_for_the_body() {
    let mut limits = RequestLimits::default();
    limits.read_timeout = std::time::Duration::from_secs(3600);
    let rig = Rig::with(with_users().limits(limits), "").await;
    let length = "Content-Length: 20000000";
    let wrong = format!("{length}\r\nAuthorization: Basic Ym9iOng=");
    assert!(fault_on(unfinished(&rig, &wrong, b"").await).await.contains("password is wrong"));

    let large = |header: &str| envelope(header, &notify(&"é".repeat(200_000)));
    for (whole, mention) in [
        (large(""), "UsernameToken"),
        (large(&token("other")), "password is wrong"),
        (large(&format!("<m:filler>{}</m:filler>", "x".repeat(70_000))), "64 KiB"),
    ] {
        let stream = unfinished(&rig, length, &whole.as_bytes()[..66_000]).await;
        assert!(fault_on(stream).await.contains(mention), "{mention}");
    }
    // In one of the two, the start that is judged ends inside a character.
    for blank in ["", " "] {
        let whole = large(&(token("p@ss:/é") + blank));
        assert_eq!(post(&rig.broker(), XML, whole).await.status, 202);
    }
    let wide = format!("\u{FEFF}{}", large(&token("p@ss:/é")));
    let wide: Vec<_> = wide.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(post(&rig.broker(), "text/xml", wide).await.status, 202);
}

#[tokio::test]
async fn strangers_cannot_take_the_room_of_users() {
    let mut limits = RequestLimits::default();
    (limits.max_request_bytes, limits.max_buffered_bytes) = (100_000, 100_000);
    limits.read_timeout = std::time::Duration::from_secs(3600);
    let rig = Rig::with(with_users().limits(limits), "").await;
    let stranger = unfinished(&rig, "Content-Length: 90000", &[b' '; 60_000]).await;
    assert!(fault_on(stranger).await.contains("max-buffered-size"));
    let (bob, large) = (Client::new().credentials("bob", "other"), "x".repeat(70_000));
    bob.notify(&rig.broker(), &[note("a", &large)]).await.unwrap();
}

#[tokio::test]
async fn a_consumer_checks_the_site_and_the_password_of_its_url() {
    let listening = listener().await;
    let address = listening.local_addr();
    let at = |credentials: &str| format!("http://{credentials}{address}/news");
    let _consumer =
        NotificationConsumer::start_at(listening, &at("ann:p%40ss@"), async |_| Ok(())).unwrap();
    let tell = async |url| Client::new().notify(&Endpoint::new(url), &[note("a", "1")]).await;
    tell(at("ann:p%40ss@")).await.unwrap();
    for credentials in ["", "ann:other@"] {
        assert_eq!(tell(at(credentials)).await.unwrap_err().kind(), ErrorKind::Security);
    }
    let (inbox, origin) = (Inbox::new().await, ("origin", "http://other.example"));
    notify_with(inbox.endpoint().address(), &[origin], "1").await.is_fault(403, "Origin");
}
