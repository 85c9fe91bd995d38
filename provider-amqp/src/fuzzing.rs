//! The entry points of the fuzz targets. Each panics if something that must hold does not.

#![allow(clippy::unwrap_used, reason = "a panic is how a fuzzer is told")]

use bytes::{Bytes, BytesMut};
use fe2o3_amqp_types::performatives::Performative;
use jms_core::Destination;

use crate::mapping::{self, Extras};
use crate::protocol::frame::{self, Frame};
use crate::transport::brokers::Broker;

/// Reads any bytes as frames, and as the body of one.
pub fn frames(bytes: &[u8]) {
    let mut input = BytesMut::from(bytes);
    let whole = Frame { channel: 0, body: Bytes::copy_from_slice(bytes) };
    for frame in std::iter::from_fn(|| frame::take(&mut input).ok()?).chain([whole]) {
        _ = frame.decode::<Performative>();
    }
}

/// Reads any bytes as a message. If that can be written, it reads back with the same body.
pub fn message(bytes: &[u8]) {
    let queue = Destination::queue("q").unwrap();
    _ = (mapping::is_first(bytes), mapping::read_reply(bytes));
    for broker in [Broker::Artemis, Broker::RabbitMq] {
        let read = |bytes: Vec<u8>| mapping::read(&bytes.into(), &queue, 0, &broker).envelope;
        let envelope = read(bytes.to_vec());
        if let Ok(written) = mapping::write(&envelope, Extras::default(), &broker) {
            // As text, in which NaN equals itself.
            let bodies =
                [&envelope, &read(written)].map(|one| format!("{:?}", one.message().body()));
            assert_eq!(bodies[0], bodies[1]);
        }
    }
}

/// Has a listener over `factory` serve a client that says these bytes. It must end when the client does.
pub async fn listener(factory: std::sync::Arc<dyn jms_core::ConnectionFactory>, bytes: &[u8]) {
    use tokio::io::AsyncWriteExt;

    let options = crate::ServerOptions::new().admission(crate::Admission::anyone());
    let server = crate::Server::start(factory, options).unwrap();
    let (near, far) = tokio::io::duplex(4096);
    let (mut reader, mut writer) = tokio::io::split(near);
    let saying = async { _ = (writer.write_all(bytes).await, writer.shutdown().await) };
    let hearing = async { _ = tokio::io::copy(&mut reader, &mut tokio::io::sink()).await };
    tokio::join!(crate::server::serve_stream(&server, far), saying, hearing);
    server.close().await;
}
