//! Reaching Artemis, and each way in which that fails.

use std::fs;
use std::future::ready;
use std::net::Ipv4Addr;

use futures::StreamExt;
use jms_api::amqp::AmqpProvider;
use jms_api::prelude::*;
use jms_api::{ConnectionEvent, DestinationKind, Error, ErrorKind, Events, Registry};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::brokers::{Broker, Cluster, PASSWORD, url_of};
use crate::relay::Relay;
use crate::{PATIENCE, Result, fresh, next};

const WRONG_PASSWORD: &str = "hunter2";

fn tls_url(host: &str, trusts_the_ca: bool) -> Result<String> {
    let Broker { directory, port, .. } = Broker::artemis()?;
    let url = format!("amqps://jms:{PASSWORD}@{host}:{}", port + 1);
    Ok(if trusts_the_ca { format!("{url}?ca-file={}/ca.pem", directory.display()) } else { url })
}

async fn round_trip(connection: &dyn Connection) -> Result {
    let (session, queue) =
        (connection.create_session(AckMode::Auto).await?, fresh(DestinationKind::Queue)?);
    // Longer than a TLS record.
    let text = "tea ".repeat(20_000);
    session.create_producer(&queue).await?.send(Message::text(&text)).await?;
    let mut consumer = session.create_consumer(queue.into()).await?;
    assert_eq!(next(&mut consumer).await?.text()?, text);
    Ok(session.close().await?)
}

/// The error must be prompt: with these timeouts, one that waited for them would never come.
async fn refusal(url: &str) -> Result<Error> {
    let joint = if url.contains('?') { '&' } else { '?' };
    let url = format!("{url}{joint}connect-timeout=1h&reconnect-timeout=1h");
    Ok(timeout(PATIENCE, jms_api::connect(&url)).await?.err().ok_or("it connected")?)
}

fn check(error: &Error, kind: ErrorKind, words: &[&str]) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error} lacks {words:?}");
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |one| one.source());
    for shown in causes.map(|cause| format!("{cause} {cause:?}")) {
        assert!(!shown.contains(PASSWORD) && !shown.contains(WRONG_PASSWORD), "{shown}");
    }
}

pub(crate) async fn tls_works_with_a_ca_file() -> Result {
    let connection = jms_api::connect(&tls_url("localhost", true)?).await?;
    round_trip(&*connection).await?;
    Ok(connection.close().await?)
}

pub(crate) async fn an_untrusted_certificate_is_refused() -> Result {
    let error = refusal(&tls_url("localhost", false)?).await?;
    check(&error, ErrorKind::Security, &["certificate", "Issuer", "ca-file"]);
    Ok(())
}

pub(crate) async fn a_certificate_for_another_name_is_refused() -> Result {
    let error = refusal(&tls_url("127.0.0.1", true)?).await?;
    check(&error, ErrorKind::Security, &["certificate", "not valid for name", "localhost"]);
    Ok(())
}

pub(crate) async fn a_wrong_password_is_refused() -> Result {
    let error = refusal(&Broker::artemis()?.url().replace(PASSWORD, WRONG_PASSWORD)).await?;
    check(&error, ErrorKind::Security, &["password"]);
    Ok(())
}

pub(crate) async fn no_login_is_refused() -> Result {
    let error = refusal(&format!("amqp://127.0.0.1:{}", Broker::artemis()?.port)).await?;
    check(&error, ErrorKind::Security, &["user", "amqp://USER:PASSWORD@HOST"]);
    Ok(())
}

pub(crate) async fn a_client_id_that_is_in_use_is_named() -> Result {
    let id = fresh(DestinationKind::Queue)?.name().to_owned();
    let url = format!("{}?client-id={id}", Broker::artemis()?.url());
    let holder = jms_api::connect(&url).await?;
    check(&refusal(&url).await?, ErrorKind::InvalidClientId, &[&id, "use another"]);
    Ok(holder.close().await?)
}

pub(crate) async fn a_port_that_is_silent_to_tls_is_suspected() -> Result {
    let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let (port, Broker { directory, .. }) = (silent.local_addr()?.port(), Broker::artemis()?);
    let trust = directory.join("ca.pem");
    let url = format!("amqps://127.0.0.1:{port}?connect-timeout=100ms&ca-file={}", trust.display());
    let error = jms_api::connect(&url).await.err().ok_or("it connected")?;
    check(&error, ErrorKind::ConnectionLost, &["connect-timeout", "speaks TLS"]);
    Ok(())
}

pub(crate) async fn rabbitmq_has_no_such_virtual_host() -> Result {
    let url = format!("{}/nowhere", Cluster::whole()?.nodes[0].url());
    check(&refusal(&url).await?, ErrorKind::ConnectionLost, &["virtual host \"nowhere\""]);
    Ok(())
}

pub(crate) async fn an_unreachable_host_is_named() -> Result {
    // Bound, so that the port is nobody else's, but not listening.
    let holder = TcpSocket::new_v4()?;
    holder.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let closed = holder.local_addr()?;
    let error = refusal(&url_of([closed.port()])).await?;
    check(&error, ErrorKind::ConnectionLost, &[&closed.to_string(), "refused"]);

    let connection = jms_api::connect(&url_of([closed.port(), Broker::artemis()?.port])).await?;
    round_trip(&*connection).await?;
    Ok(connection.close().await?)
}

pub(crate) async fn a_password_file_is_read_at_each_reconnect() -> Result {
    let broker = Broker::artemis()?;
    let (file, relay) = (broker.directory.join("password"), Relay::to(broker.port).await?);
    fs::write(&file, format!("{PASSWORD}\n"))?;
    let url = format!("amqp://jms@127.0.0.1:{}?password-file={}", relay.port, file.display());
    let connection = jms_api::connect(&url).await?;
    check_rotation(&*connection, &relay, || Ok(fs::write(&file, WRONG_PASSWORD)?)).await
}

pub(crate) async fn a_password_callback_is_asked_at_each_reconnect() -> Result {
    let relay = Relay::to(Broker::artemis()?.port).await?;
    let (vault, current) = watch::channel(PASSWORD);
    let provider =
        AmqpProvider::new().with_password(move || ready(Ok((*current.borrow()).to_owned())));
    let url = format!("amqp://jms@127.0.0.1:{}", relay.port);
    let connection = Registry::new().with(provider).connect(&url).await?;
    check_rotation(&*connection, &relay, || Ok(vault.send(WRONG_PASSWORD)?)).await
}

async fn check_rotation(
    connection: &dyn Connection,
    relay: &Relay,
    spoil_the_password: impl FnOnce() -> Result,
) -> Result {
    let mut events = connection.events();
    relay.cut();
    reconnection(&mut events).await??;
    round_trip(connection).await?;

    spoil_the_password()?;
    relay.cut();
    let error = reconnection(&mut events).await?.err().ok_or("the old password was used")?;
    check(&error, ErrorKind::ConnectionLost, &["password"]);
    Ok(())
}

/// Waits for the end of an interruption.
async fn reconnection(events: &mut Events) -> Result<jms_api::Result<()>> {
    loop {
        match timeout(PATIENCE, events.next()).await?.ok_or("the events ended")? {
            ConnectionEvent::Restored => return Ok(Ok(())),
            ConnectionEvent::Lost(error) => return Ok(Err(error)),
            _ => {}
        }
    }
}
