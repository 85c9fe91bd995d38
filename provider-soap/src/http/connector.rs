//! TCP connections, made only to addresses that are allowed once the name is resolved.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use hyper::Uri;
use hyper_util::rt::TokioIo;
use jms_core::{Error, ErrorKind, Result};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::AllowList;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The code of an error that says that nothing listens there.
pub(crate) const REFUSED: &str = "ConnectionRefused";

/// With no list, it connects anywhere.
#[derive(Clone)]
pub(super) struct Connector(pub(super) Option<Arc<AllowList>>);

/// The addresses of a URL's host that may be used.
pub(super) async fn resolve(uri: &Uri, allowed: Option<&AllowList>) -> Result<Vec<SocketAddr>> {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
    let found = lookup_host((host, port)).await.map_err(|error| {
        Error::new(ErrorKind::ConnectionLost, format!("the host {host} cannot be found: {error}"))
    })?;
    let usable: Vec<_> =
        found.filter(|one| allowed.is_none_or(|list| list.allows(one.ip()))).collect();
    if usable.is_empty() {
        let description = format!(
            "the server may not post to {host}; its operator can add it with allow-callback"
        );
        return Err(Error::new(ErrorKind::Security, description));
    }
    Ok(usable)
}

async fn connect(uri: Uri, allowed: Option<Arc<AllowList>>) -> Result<TokioIo<TcpStream>> {
    let mut failure = io::Error::from(io::ErrorKind::NotFound);
    for address in resolve(&uri, allowed.as_deref()).await? {
        let connected = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await;
        match connected.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).and_then(prepare) {
            Ok(stream) => return Ok(TokioIo::new(stream)),
            Err(error) => failure = error,
        }
    }
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    let description = format!("cannot connect to {authority}: {failure}");
    let error = Error::new(ErrorKind::ConnectionLost, description);
    Err(if failure.kind() == io::ErrorKind::ConnectionRefused {
        error.with_code(REFUSED)
    } else {
        error
    })
}

fn prepare(stream: TcpStream) -> io::Result<TcpStream> {
    // TCP joins a socket to itself if it is given the very port that nothing listens on.
    if stream.local_addr()? == stream.peer_addr()? {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    stream.set_nodelay(true).map(|()| stream)
}

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<TcpStream>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(connect(uri, self.0.clone()))
    }
}
