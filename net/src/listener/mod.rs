//! A listening socket, whatever protocol it speaks, and the tasks of its server.

mod budget;
mod tasks;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use jms_core::Result;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::TlsAcceptor;

pub use self::budget::{Budget, Charge};
pub use self::tasks::Tasks;
use crate::admission::Client;
use crate::invalid;

/// A bound socket for a server or a notification consumer, with or without TLS.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    /// The `HOST:PORT` that it was given, by which clients may call it too.
    bound_as: Option<String>,
    tls: Option<TlsAcceptor>,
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
        self.url_for("http")
    }

    /// As [`url`](Self::url), with another scheme, such as `amqp`.
    pub fn url_for(&self, scheme: &str) -> String {
        format!("{scheme}{}://{}", if self.tls.is_some() { "s" } else { "" }, self.address)
    }

    #[doc(hidden)]
    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    #[doc(hidden)]
    pub fn bound_as(&self) -> Option<&str> {
        self.bound_as.as_deref()
    }

    /// Waits out any failure, such as a lack of descriptors. It is cancel safe.
    #[doc(hidden)]
    pub async fn accept(&self) -> Accepted {
        loop {
            match self.socket.accept().await {
                Ok((stream, peer)) => {
                    _ = stream.set_nodelay(true);
                    let client = Client::new(peer, stream.local_addr().ok());
                    return Accepted { client, stream, tls: self.tls.clone() };
                }
                Err(error) => {
                    tracing::warn!(%error, "a connection cannot be accepted");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Listener").field(&self.url()).finish()
    }
}

/// A connection, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// A connection on which nothing has been said yet.
pub struct Accepted {
    /// Its other end.
    pub client: Client,
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
}

impl Accepted {
    /// Nothing, if the TLS handshake fails. That, and any later write, may stall for `patience`.
    pub async fn into_stream(self, patience: Duration) -> Option<Box<dyn Stream>> {
        // Or what nobody reads would be kept for ever.
        let mut stream = TimeoutStream::new(self.stream);
        stream.set_write_timeout(Some(patience));
        let stream = Box::pin(stream);
        Some(match self.tls {
            None => Box::new(stream),
            Some(tls) => {
                Box::new(Box::pin(timeout(patience, tls.accept(stream))).await.ok()?.ok()?)
            }
        })
    }
}

impl fmt::Debug for Accepted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Accepted").field(&self.client).finish()
    }
}
