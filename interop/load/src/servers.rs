//! The servers that `jms serve` is compared with.

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use jms_api::soap::{Listener, QName, Server, ServerOptions, Service, Xml};
use tokio::net::TcpListener;

use crate::Result;

pub(crate) async fn echo() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let answer = async |request: Request<Incoming>| {
            request
                .into_body()
                .collect()
                .await
                .map(|body| Response::new(Full::new(body.to_bytes())))
        };
        tokio::spawn(
            http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)),
        );
    }
}

struct Board;

impl Service for Board {
    fn is_writable(&self, _: &QName) -> bool {
        true
    }
}

pub(crate) fn property() -> Result<QName> {
    Ok(QName::new("urn:example:board", "Text")?)
}

pub(crate) async fn resource(provider: &str) -> Result<()> {
    let server = Server::start(
        jms_api::factory(provider).await?,
        ServerOptions::new().service("board", Board),
    )
    .await?;
    server.listen(Listener::bind("127.0.0.1:0").await?)?;
    let board = server.service_resource("board", vec![Xml::element(&property()?, "")?]).await?;
    println!("{}", board.endpoint().address());
    Err(server.failed().await.into())
}
