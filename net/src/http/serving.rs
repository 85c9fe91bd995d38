//! The HTTP/1 connections of a listener.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::response::Response;
use futures::FutureExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tower_service::Service;

use super::Socket;
use crate::admission::{Client, Site};
use crate::listener::{Listener, Tasks};

/// Room for the head of a request, and for a large body to be read in few calls.
const BUFFER_BYTES: usize = 128 << 10;
/// Connections past `max-open-requests` get one answer each, so that a client is told of the limit.
const SPARE_CONNECTIONS: usize = 64;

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
    /// As [`serve`](Self::serve), with a router.
    #[doc(hidden)]
    pub fn serve_router(self, serving: Serving, router: Router) {
        // This makes its handlers into services once, and not for each request.
        let router = router.with_state(());
        self.serve(serving, move |request| {
            router.clone().call(request).map(|Ok(response)| response)
        });
    }

    /// Hands each request to `handle` until the tasks stop.
    #[doc(hidden)]
    pub fn serve<F: Future<Output = Response> + Send + 'static>(
        self,
        Serving { tasks, site, max_connections, patience }: Serving,
        handle: impl Fn(Request<Body>) -> F + Clone + Send + 'static,
    ) {
        let site = Arc::new(site.listening(self.local_addr(), self.bound_as()));
        let room = Arc::new(Semaphore::new(max_connections + SPARE_CONNECTIONS));
        let own = tasks.clone();
        let accepting = async move {
            while let Ok(permit) = room.clone().acquire_owned().await {
                let (accepted, handle) = (self.accept().await, handle.clone());
                let connection = Connection {
                    client: accepted.client.clone(),
                    site: site.clone(),
                    is_spare: room.available_permits() < SPARE_CONNECTIONS,
                    patience,
                    stopping: tasks.stopping.child_token(),
                };
                tasks.spawn(async move {
                    if let Some(stream) = accepted.into_stream(patience).await {
                        connection.serve(stream, handle).await;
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
