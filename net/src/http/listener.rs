//! A listening socket, and the HTTP/1 connections that it accepts.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use axum::body::Body;
use axum::response::Response;
use futures::FutureExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use jms_core::Result;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{Socket, Tasks};
use crate::admission::{Client, Site};
use crate::invalid;

/// Room for the head of a request, and for a large body to be read in few calls.
const BUFFER_BYTES: usize = 128 << 10;
/// Connections past `max-open-requests` get one answer each, so that a client is told of the limit.
const SPARE_CONNECTIONS: usize = 64;

/// A bound socket for a server or a notification consumer, with or without TLS.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    /// The `HOST:PORT` that it was given, by which clients may call it too.
    bound_as: Option<String>,
    tls: Option<TlsAcceptor>,
}

/// How a [`Listener`] treats its connections.
#[derive(Debug)]
pub struct Serving {
    /// What they belong to, and stop with.
    pub tasks: Tasks,
    /// The names that clients may call the server by.
    pub site: Site,
    /// How many there may be.
    pub max_connections: usize,
    /// The longest silence in a request's head or in a response.
    pub patience: Duration,
}

impl Listener {
    /// Listens at `HOST:PORT`. Port 0 takes any free one.
    pub async fn bind(address: &str) -> Result<Self> {
        jms_core::internal::current_runtime()?;
        (TcpListener::bind(address).await.and_then(Self::new))
            .map(|listener| Self { bound_as: Some(address.to_owned()), ..listener })
            .map_err(|error| invalid(format!("cannot listen at {address:?}: {error}")))
    }

    /// Takes over a socket that is bound already.
    pub fn from_std(socket: std::net::TcpListener) -> Result<Self> {
        jms_core::internal::current_runtime()?;
        (socket.set_nonblocking(true).and_then(|()| Self::new(TcpListener::from_std(socket)?)))
            .map_err(|error| invalid(format!("the socket cannot be used: {error}")))
    }

    fn new(socket: TcpListener) -> io::Result<Self> {
        Ok(Self { address: socket.local_addr()?, socket, bound_as: None, tls: None })
    }

    /// Serves TLS, with a certificate chain and its private key as PEM.
    pub fn tls(self, certificates: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<Self> {
        let config = crate::tls::server_config(certificates.as_ref(), key.as_ref())?;
        Ok(Self { tls: Some(Arc::new(config).into()), ..self })
    }

    /// The address that it is bound to.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// `http://` or `https://`, and the address.
    pub fn url(&self) -> String {
        format!("http{}://{}", if self.tls.is_some() { "s" } else { "" }, self.address)
    }

    #[doc(hidden)]
    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Hands each request to `handle` until the tasks stop.
    #[doc(hidden)]
    pub fn serve<F: Future<Output = Response> + Send + 'static>(
        self,
        Serving { tasks, site, max_connections, patience }: Serving,
        handle: impl Fn(Request<Body>) -> F + Clone + Send + 'static,
    ) {
        let site = Arc::new(site.listening(self.address, self.bound_as.as_deref()));
        let room = Arc::new(Semaphore::new(max_connections + SPARE_CONNECTIONS));
        let own = tasks.clone();
        let accepting = async move {
            while let Ok(permit) = room.clone().acquire_owned().await {
                let (stream, peer) = match self.socket.accept().await {
                    Ok(accepted) => accepted,
                    Err(error) => {
                        tracing::warn!(%error, "a connection cannot be accepted");
                        sleep(Duration::from_millis(100)).await;
                        continue;
                    }
                };
                _ = stream.set_nodelay(true);
                let (tls, handle) = (self.tls.clone(), handle.clone());
                let connection = Connection {
                    client: Client::new(peer, stream.local_addr().ok()),
                    site: site.clone(),
                    is_spare: room.available_permits() < SPARE_CONNECTIONS,
                    patience,
                    stopping: tasks.stopping.child_token(),
                };
                // Or a response that nobody reads would be kept for ever.
                let mut stream = TimeoutStream::new(stream);
                stream.set_write_timeout(Some(patience));
                let stream = Box::pin(stream);
                tasks.spawn(async move {
                    match tls {
                        None => connection.serve(stream, handle).await,
                        Some(tls) => {
                            if let Ok(Ok(stream)) = timeout(patience, tls.accept(stream)).await {
                                Box::pin(connection.serve(stream, handle)).await;
                            }
                        }
                    }
                    drop(permit);
                });
            }
        };
        own.spawn(own.stopping.clone().run_until_cancelled_owned(accepting).map(drop));
    }
}

struct Connection {
    client: Client,
    site: Arc<Site>,
    is_spare: bool,
    patience: Duration,
    stopping: CancellationToken,
}

impl Connection {
    async fn serve<F: Future<Output = Response> + Send + 'static>(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        handle: impl Fn(Request<Body>) -> F,
    ) {
        let (client, site, socket) = (self.client, self.site, Socket::default());
        let kept = (!self.is_spare).then(|| socket.clone());
        let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(client.clone());
            request.extensions_mut().insert(site.clone());
            kept.iter().for_each(|socket| socket.label(&mut request));
            handle(request.map(Body::new)).map(Ok::<_, Infallible>)
        });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(self.patience)
            .keep_alive(!self.is_spare);
        // Some old stacks compare the names of headers by case.
        builder.max_buf_size(BUFFER_BYTES).title_case_headers(true);
        let mut connection =
            std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        // A connection that fails concerns only its client.
        tokio::select! {
            biased;
            _ = connection.as_mut() => return socket.note_closed(),
            () = self.stopping.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        _ = connection.await;
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Listener").field(&self.url()).finish()
    }
}
