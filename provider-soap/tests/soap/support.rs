//! A server that can be restarted, and ways to talk to it.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client as Http;
use hyper_util::rt::TokioExecutor;
use jms_core::backend::{Provider, open_factory};
use jms_core::{
    AckMode, Connection, ConnectionFactory, ConnectionOptions, Consumer, Delivery, Destination,
    Message, Policies, Result, Source,
};
use jms_provider_mem::{MemProvider, file_url};
use jms_provider_soap::{
    Endpoint, Fault, Listener, Notification, NotificationConsumer, Server, ServerOptions,
    SoapProvider, Topic, Xml,
};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, watch};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const MARKET: &str = "urn:example:market";
pub(crate) const XML: &str = "text/xml; charset=utf-8";

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it did not happen")
}

pub(crate) async fn until(mut is_so: impl AsyncFnMut() -> bool) {
    soon(async {
        while !is_so().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

pub(crate) async fn open(provider: &dyn Provider, url: &str) -> Result<Arc<dyn ConnectionFactory>> {
    open_factory(provider, url.parse()?, &ConnectionOptions::new(), Policies::new()).await
}

pub(crate) async fn connect(url: &str) -> Result<Arc<dyn Connection>> {
    let connection = open(&SoapProvider::new(), url).await?.create_connection().await?;
    connection.start().await.map(|()| connection)
}

pub(crate) async fn listener() -> Listener {
    Listener::bind("127.0.0.1:0").await.unwrap()
}

/// A server on a store of its own. While it is down, connections to its port wait.
pub(crate) struct Rig {
    pub(crate) server: Server,
    pub(crate) factory: Arc<dyn ConnectionFactory>,
    pub(crate) url: String,
    pub(crate) options: ServerOptions,
    socket: std::net::TcpListener,
    store: String,
    _directory: TempDir,
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self::with(ServerOptions::new(), "").await
    }

    pub(crate) async fn with(options: ServerOptions, parameters: &str) -> Self {
        let (directory, socket) =
            (TempDir::new().unwrap(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let (store, options) = (
            format!("{}?{parameters}", file_url(directory.path())),
            options.max_backoff(Duration::from_millis(50)),
        );
        let (factory, server) = Self::start(&store, &options, &socket).await;
        let url = format!("http://{}", socket.local_addr().unwrap());
        Self { server, factory, url, options, socket, store, _directory: directory }
    }

    async fn start(
        store: &str,
        options: &ServerOptions,
        socket: &std::net::TcpListener,
    ) -> (Arc<dyn ConnectionFactory>, Server) {
        let factory = open(&MemProvider::new(), store).await.unwrap();
        let server = Server::start(factory.clone(), options.clone()).await.unwrap();
        server.listen(Listener::from_std(socket.try_clone().unwrap()).unwrap()).unwrap();
        (factory, server)
    }

    pub(crate) async fn restart(&mut self) {
        self.server.close().await.unwrap();
        self.factory.close().await.unwrap();
        (self.factory, self.server) = Self::start(&self.store, &self.options, &self.socket).await;
    }

    pub(crate) fn address(&self) -> std::net::SocketAddr {
        self.socket.local_addr().unwrap()
    }

    pub(crate) fn soap_url(&self) -> String {
        format!("soap://{}", self.address())
    }

    pub(crate) fn broker(&self) -> Endpoint {
        Endpoint::new(format!("{}/broker", self.url))
    }

    /// Straight to the provider.
    pub(crate) async fn direct(&self) -> Arc<dyn Connection> {
        let connection = self.factory.create_connection().await.unwrap();
        connection.start().await.unwrap();
        connection
    }

    pub(crate) async fn send(&self, destination: &str, message: Message) {
        send(&*self.direct().await, destination, message).await.unwrap();
    }

    pub(crate) async fn consumer(&self, source: Source) -> Box<dyn Consumer> {
        self.direct()
            .await
            .create_session(AckMode::Auto)
            .await
            .unwrap()
            .create_consumer(source)
            .await
            .unwrap()
    }

    pub(crate) async fn every_topic(&self) -> Box<dyn Consumer> {
        self.consumer(Source::topic(">").unwrap()).await
    }
}

pub(crate) async fn send(
    connection: &dyn Connection,
    destination: &str,
    message: Message,
) -> Result<()> {
    let session = connection.create_session(AckMode::Auto).await?;
    session
        .create_producer(&destination.parse::<Destination>()?)
        .await?
        .send(message)
        .await
        .map(drop)
}

pub(crate) async fn next(consumer: &mut Box<dyn Consumer>) -> Delivery {
    soon(consumer.receive()).await.unwrap().unwrap()
}

/// The texts that are ready, with blanks between.
pub(crate) async fn waiting(consumer: &mut Box<dyn Consumer>) -> String {
    let mut texts = Vec::new();
    while let Some(delivery) = consumer.try_receive().await.unwrap().into_delivery() {
        texts.push(delivery.text().unwrap().to_owned());
    }
    texts.join(" ")
}

pub(crate) fn topic(path: &str) -> Topic {
    Topic::new(MARKET, path).unwrap()
}

pub(crate) fn note(path: &str, text: &str) -> Notification {
    Notification::new(topic(path), text)
}

/// A consumer that keeps what it is given, and can refuse it.
pub(crate) struct Inbox {
    consumer: NotificationConsumer,
    taken: mpsc::UnboundedReceiver<Notification>,
    pub(crate) refused: mpsc::UnboundedReceiver<Notification>,
    pub(crate) refuses: watch::Sender<bool>,
}

impl Inbox {
    pub(crate) async fn new() -> Self {
        let ((take, taken), (refuse, refused)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (refuses, refusing) = watch::channel(false);
        let consumer = NotificationConsumer::start(listener().await, move |notification| {
            let is_refused = *refusing.borrow();
            _ = if is_refused { &refuse } else { &take }.send(notification);
            async move { if is_refused { Err(Fault::receiver("not now")) } else { Ok(()) } }
        });
        Self { consumer: consumer.unwrap(), taken, refused, refuses }
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        self.consumer.endpoint().clone()
    }

    pub(crate) async fn next(&mut self) -> Notification {
        soon(self.taken.recv()).await.unwrap()
    }

    /// The texts before the text `end`, with blanks between.
    pub(crate) async fn until_end(&mut self) -> String {
        let mut texts = Vec::new();
        loop {
            match self.next().await.payload.text().unwrap() {
                text if text == "end" => return texts.join(" "),
                text => texts.push(text),
            }
        }
    }
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) text: String,
}

impl Answer {
    /// The Body's child.
    pub(crate) fn body(&self) -> Xml {
        Xml::parse(&self.text).unwrap().child("Body").unwrap().children().remove(0)
    }

    /// The first address in the Body.
    pub(crate) fn reference(&self) -> Endpoint {
        Endpoint::from_xml(&self.body().children()[0]).unwrap()
    }

    #[track_caller]
    pub(crate) fn is_fault(&self, status: u16, mention: &str) {
        assert_eq!((self.status, self.body().name().local()), (status, "Fault"), "{}", self.text);
        assert!(self.text.contains(mention), "no {mention:?} in {}", self.text);
    }
}

pub(crate) async fn request(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: impl Into<Bytes>,
) -> Answer {
    let request = headers
        .iter()
        .fold(hyper::Request::builder().method(method).uri(url), |all, (name, value)| {
            all.header(*name, *value)
        });
    let http = Http::builder(TokioExecutor::new()).build_http();
    let response = soon(http.request(request.body(Full::new(body.into())).unwrap())).await.unwrap();
    let status = response.status().as_u16();
    let text =
        String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap();
    // For the check against the schemas.
    if let Some(folder) =
        std::env::var_os("JMS_ENVELOPES").filter(|_| text.starts_with("<s:Envelope"))
    {
        std::fs::write(
            std::path::Path::new(&folder).join(format!("{:x}.xml", fastrand::u128(..))),
            &text,
        )
        .unwrap();
    }
    Answer { status, text }
}

pub(crate) async fn post(to: &Endpoint, content_type: &str, body: impl Into<Bytes>) -> Answer {
    request("POST", to.address(), &[("content-type", content_type)], body).await
}

/// A SOAP 1.1 envelope, with the prefixes `n` (1.3), `a` (addressing) and `m` (the market).
pub(crate) fn envelope(header: &str, body: &str) -> String {
    format!(
        r#"<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/" xmlns:n="http://docs.oasis-open.org/wsn/b-2" xmlns:a="http://www.w3.org/2005/08/addressing" xmlns:m="{MARKET}"><e:Header>{header}</e:Header><e:Body>{body}</e:Body></e:Envelope>"#
    )
}

pub(crate) fn holder(topic: &str, payload: &str) -> String {
    format!(
        "<n:NotificationMessage><n:Topic>{topic}</n:Topic><n:Message>{payload}</n:Message></n:NotificationMessage>"
    )
}

pub(crate) fn notify(payload: &str) -> String {
    format!("<n:Notify>{}</n:Notify>", holder("m:news", payload))
}

#[track_caller]
pub(crate) fn code<T: std::fmt::Debug>(outcome: Result<T>) -> String {
    let error = outcome.unwrap_err();
    error.code().unwrap_or_else(|| panic!("{error:?} is no fault")).to_owned()
}

/// A request whose body may be shorter than its headers say.
pub(crate) async fn unfinished(rig: &Rig, headers: &str, body: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(rig.address()).await.unwrap();
    let head = format!(
        "POST /broker HTTP/1.1\r\nHost: localhost\r\nContent-Type: text/xml\r\n{headers}\r\n\r\n"
    );
    stream.write_all(&[head.as_bytes(), body].concat()).await.unwrap();
    stream
}

pub(crate) async fn fault_on(mut stream: TcpStream) -> String {
    let mut response = Vec::new();
    while !response.ends_with(b"</s:Envelope>") {
        assert_ne!(soon(stream.read_buf(&mut response)).await.unwrap(), 0);
    }
    String::from_utf8(response).unwrap()
}
