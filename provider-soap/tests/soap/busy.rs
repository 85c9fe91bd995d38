//! A server at its limits: a refusal is told as one, and nothing is kept for ever.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use jms_core::{AckMode, ErrorKind, Message, Source};
use jms_provider_soap::{Client, RequestLimits, ServerOptions};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};

use crate::support::*;

fn limited(change: impl FnOnce(&mut RequestLimits)) -> ServerOptions {
    let mut limits = RequestLimits::default();
    limits.read_timeout = Duration::from_secs(3600);
    change(&mut limits);
    ServerOptions::new().limits(limits)
}

fn small_buffers() -> ServerOptions {
    limited(|limits| (limits.max_request_bytes, limits.max_buffered_bytes) = (20_000, 20_000))
}

/// An upload that leaves room only for small requests, until it is dropped.
async fn fill(rig: &Rig) -> TcpStream {
    let mut held = None;
    // The probe can be the one that takes the room.
    until(async || {
        held = Some(unfinished(rig, "Content-Length: 20000", &[b' '; 14_000]).await);
        post(&rig.broker(), XML, vec![b' '; 7000]).await.text.contains("max-buffered-size")
    })
    .await;
    held.unwrap()
}

/// The server behind a proxy that refuses requests over `most_bytes`, and counts each 503.
async fn proxied(rig: &Rig, most_bytes: u64, refusal: StatusCode) -> (String, Arc<AtomicUsize>) {
    let refusals = Arc::<AtomicUsize>::default();
    let counted = refusals.clone();
    let proxy = from_fn(move |request: Request, next: Next| {
        let counted = counted.clone();
        async move {
            if hyper::body::Body::size_hint(request.body()).lower() > most_bytes {
                return refusal.into_response();
            }
            let response = next.run(request).await;
            counted.fetch_add(usize::from(response.status() == 503), SeqCst);
            response
        }
    });
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("soap://{}", socket.local_addr().unwrap());
    tokio::spawn(axum::serve(socket, rig.server.router().layer(proxy)).into_future());
    (url, refusals)
}

fn large() -> Message {
    Message::text("x".repeat(8000))
}

#[tokio::test]
async fn a_send_waits_for_a_busy_server_without_a_break() {
    let rig = Rig::with(small_buffers().lease(PATIENCE).without_authentication(), "").await;
    let (url, refusals) = proxied(&rig, u64::MAX, StatusCode::PAYLOAD_TOO_LARGE).await;
    let connection = connect(&format!("{url}?reconnect-timeout=0s")).await.unwrap();
    let upload = fill(&rig).await;
    let freeing = async {
        until(async || refusals.load(SeqCst) >= 10).await;
        drop(upload);
    };
    tokio::join!(soon(send(&*connection, "q", large())), freeing).0.unwrap();
    assert_eq!(waiting(&mut rig.consumer(Source::queue("q").unwrap()).await).await.len(), 8000);
}

#[tokio::test]
async fn a_server_that_stays_busy_refuses_sends_and_commits_and_keeps_none_of_them() {
    let rig = Rig::with(small_buffers().lease(Duration::from_secs(6)), "").await;
    let connection = connect(&format!("{}?reconnect-timeout=0s", rig.soap_url())).await.unwrap();
    let mut session = connection.create_session(AckMode::Transacted).await.unwrap();
    let producer = session.create_producer(&"q".parse().unwrap()).await.unwrap();
    let upload = fill(&rig).await;

    let refused = Client::new().notify(&rig.broker(), &[note("a", &"x".repeat(8000))]).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::ResourceAllocation);
    // The first part gets in by a request of its own, since the two do not fit one.
    producer.send(Message::text("x".repeat(4000))).await.unwrap();
    producer.send(Message::text("x".repeat(17_000))).await.unwrap();
    let error = soon(session.commit()).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::TransactionRolledBack
            && error.to_string().contains("max-buffered-size"),
        "{error:?}"
    );
    let error = soon(send(&*connection, "q", large())).await.unwrap_err();
    assert!(error.kind() == ErrorKind::ResourceAllocation && error.is_retryable(), "{error:?}");

    drop(upload);
    producer.send(Message::text("later")).await.unwrap();
    session.commit().await.unwrap();
    assert_eq!(waiting(&mut rig.consumer(Source::queue("q").unwrap()).await).await, "later");
}

#[tokio::test]
async fn a_request_that_a_proxy_refuses_fails_alone() {
    let options = ServerOptions::new().lease(Duration::from_secs(6)).without_authentication();
    let rig = Rig::with(options, "").await;
    for (status, kind) in [
        (StatusCode::PAYLOAD_TOO_LARGE, ErrorKind::LimitExceeded),
        (StatusCode::TOO_MANY_REQUESTS, ErrorKind::ResourceAllocation),
    ] {
        let connection = connect(&proxied(&rig, 4000, status).await.0).await.unwrap();
        let error = soon(send(&*connection, "q", large())).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        send(&*connection, "q", Message::empty()).await.unwrap();
    }
}

#[tokio::test]
async fn a_client_past_the_limit_of_connections_gets_an_answer() {
    let rig = Rig::with(limited(|limits| limits.max_open_requests = 2), "").await;
    let mut held = Vec::new();
    for _ in 0..5 {
        held.push(TcpStream::connect(rig.address()).await.unwrap());
    }
    send(&*soon(connect(&rig.soap_url())).await.unwrap(), "q", Message::empty()).await.unwrap();
    until(async || {
        held.push(unfinished(&rig, "Content-Length: 9", b"<").await);
        let refused = connect(&rig.soap_url()).await;
        refused.is_err_and(|error| error.kind() == ErrorKind::ResourceAllocation)
    })
    .await;
}

#[tokio::test]
async fn a_response_that_nobody_reads_counts_as_buffered_until_it_is_given_up() {
    const BYTES: usize = 12 << 20;
    let options = limited(|limits| {
        (limits.max_request_bytes, limits.max_buffered_bytes) = (BYTES + 4096, BYTES + 8192);
        limits.read_timeout = Duration::from_secs(4);
    });
    let rig = Rig::with(options, "").await;
    let pull_point = Client::new().create_pull_point(&rig.broker()).await.unwrap();
    Client::new().notify(&pull_point, &[note("a", &"x".repeat(BYTES))]).await.unwrap();

    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut deaf = socket.connect(rig.address()).await.unwrap();
    let (path, body) = (&pull_point.address()[rig.url.len()..], envelope("", "<n:GetMessages/>"));
    let head =
        format!("Host: localhost\r\nContent-Type: text/xml\r\nContent-Length: {}", body.len());
    deaf.write_all(format!("POST {path} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes())
        .await
        .unwrap();
    for status in [503, 500] {
        until(async || post(&rig.broker(), XML, vec![b' '; 16_384]).await.status == status).await;
    }
}
