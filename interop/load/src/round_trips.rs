//! Sends of 128 bytes, as fast as they are answered.

use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use jms_api::prelude::*;
use jms_api::soap::{Client, pfjm};
use tokio::net::TcpStream;

use crate::Result;

const BODY_BYTES: usize = 128;

/// The same bare hyper client and the same request, whatever the server.
pub(crate) async fn one_at_a_time(
    mut url: String,
    length: Duration,
    is_factory: bool,
) -> Result<f64> {
    if is_factory {
        let factory = pfjm::Factory::find(Client::new(), &url).await?;
        // So that each message is kept, and not just routed to nobody.
        factory.create_subscriber("bench", "keeper").await?;
        url = factory.create_publisher("bench").await?.endpoint().address().to_owned();
    }
    let uri: Uri = url.parse()?;
    let host = uri.authority().ok_or("the URL has no host")?.as_str();
    let stream = TcpStream::connect(host).await?;
    stream.set_nodelay(true)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let envelope = Bytes::from(format!(
        r#"<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body><p:publish xmlns:p="{}"><p:message>{}</p:message></p:publish></s:Body></s:Envelope>"#,
        pfjm::NAMESPACE,
        "x".repeat(BODY_BYTES)
    ));
    let (start, mut count) = (Instant::now(), 0u32);
    while start.elapsed() < length {
        let request = Request::post(uri.path())
            .header("host", host)
            .header("content-type", "text/xml; charset=utf-8");
        sender.ready().await?;
        let response = sender
            .send_request(request.header("soapaction", "\"\"").body(Full::new(envelope.clone()))?)
            .await?;
        let (status, body) = (response.status(), response.into_body().collect().await?.to_bytes());
        if status != 200 {
            return Err(format!("the answer is {status}: {body:?}").into());
        }
        count += 1;
    }
    Ok(f64::from(count) / start.elapsed().as_secs_f64())
}

/// Persistent text messages to a queue, counted once all are confirmed and are there.
pub(crate) async fn pipelined(url: String, length: Duration) -> Result<f64> {
    let (connection, queue) = (jms_api::connect(&url).await?, Destination::queue("bench")?);
    let session = connection.create_session(AckMode::Auto).await?;
    let (producer, text) = (session.create_producer(&queue).await?, "x".repeat(BODY_BYTES));
    let (start, mut count) = (Instant::now(), 0u32);
    while start.elapsed() < length {
        drop(producer.start_send(Message::text(text.as_str())).await?);
        count += 1;
    }
    producer.flush().await?;
    let rate = f64::from(count) / start.elapsed().as_secs_f64();
    let kept = session.create_consumer(queue.into()).await?.backlog().await?.messages;
    connection.close().await?;
    if kept == u64::from(count) {
        Ok(rate)
    } else {
        Err(format!("{count} were sent, and {kept} kept").into())
    }
}
