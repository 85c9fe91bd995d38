//! From an HTTP request to its SOAP headers and a decoded body.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Body;
use axum::extract::ConnectInfo;
use bytes::Bytes;
use futures::FutureExt;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, EXPECT};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout};

use super::Front;
use crate::http::charset_of;
use crate::reliable::{self, Reliability};
use crate::soap::{Envelope, Fault, Routing, SoapVersion};
use crate::support::{INLINE_BYTES, blocking, excerpt, transfer_time};
use crate::xml::{self, Bounds};

/// How long the rest of a refused request is read, so that its sender gets to see the fault.
const LINGER: Duration = Duration::from_secs(10);

/// What a reply has to know of its request.
#[derive(Clone, Debug, Default)]
pub(crate) struct Head {
    pub(crate) version: SoapVersion,
    pub(crate) routing: Routing,
    pub(crate) reliable: reliable::Headers,
}

/// A request that has been read. It counts against the limits until `admission` is dropped.
pub(crate) struct Received<T> {
    pub(crate) head: Head,
    pub(crate) peer: Option<IpAddr>,
    pub(crate) body: Result<T, Fault>,
    pub(crate) admission: Option<Admission>,
}

pub(crate) struct Admission {
    _open: OwnedSemaphorePermit,
    bytes: usize,
    buffered: Arc<AtomicUsize>,
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.buffered.fetch_sub(self.bytes, Relaxed);
    }
}

fn text_of(headers: &HeaderMap, name: hyper::header::HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Fills `head` as far as the envelope can be read.
pub(crate) fn read_envelope<T>(
    bytes: &[u8],
    (charset, bounds): (Option<&str>, Bounds),
    head: &mut Head,
    decode: impl FnOnce(&Envelope<'_, '_>) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let text = xml::decode(bytes, charset).map_err(Fault::sender)?;
    let document = xml::parse(&text, bounds).map_err(Fault::sender)?;
    let envelope = Envelope::read(&document)?;
    head.version = envelope.version;
    head.routing = Routing::read(&envelope).map_err(Fault::sender)?;
    envelope.check_understood(|name| {
        Reliability::of(name).is_some() || name == crate::soap::SECURITY
    })?;
    head.reliable = reliable::Headers::read(&envelope)?;
    if envelope.has_more {
        return Err(Fault::sender(
            "the Body has several elements; send each in a request of its own",
        ));
    }
    decode(&envelope)
}

impl Front {
    pub(crate) async fn receive<T: Send + 'static>(
        &self,
        parts: &Parts,
        mut body: Body,
        decode: impl FnOnce(&Envelope<'_, '_>) -> Result<T, Fault> + Send + 'static,
    ) -> Received<T> {
        let content_type = text_of(&parts.headers, CONTENT_TYPE);
        let media_type = content_type.split(';').next().unwrap_or_default().trim();
        let is_soap_12 = media_type.eq_ignore_ascii_case("application/soap+xml");
        let mut head = Head {
            version: if is_soap_12 { SoapVersion::V12 } else { SoapVersion::V11 },
            ..Head::default()
        };
        let peer =
            parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip().to_canonical());
        let read = async {
            self.check(parts, media_type)?;
            self.read(&mut body).await
        };
        let (bytes, admission) = match read.await {
            Ok(read) => read,
            Err(fault) => {
                if !parts.headers.contains_key(EXPECT) {
                    let discarding = async move { while let Some(Ok(_)) = body.frame().await {} };
                    let lingering = self
                        .tasks
                        .stopping
                        .clone()
                        .run_until_cancelled_owned(timeout(LINGER, discarding));
                    self.tasks.spawn(lingering.map(drop));
                }
                return Received { head, peer, body: Err(fault), admission: None };
            }
        };
        let bounds = Bounds { depth: self.limits.max_depth, nodes: self.limits.max_nodes };
        let body = if bytes.len() <= INLINE_BYTES {
            read_envelope(&bytes, (charset_of(content_type), bounds), &mut head, decode)
        } else {
            let turn = self.large_parses.clone().acquire_owned().await;
            let (charset, mut own) = (charset_of(content_type).map(str::to_owned), head.clone());
            let parsed = blocking(move || {
                let _turn = turn;
                (read_envelope(&bytes, (charset.as_deref(), bounds), &mut own, decode), own)
            });
            parsed.await.map_err(Fault::from).and_then(|(body, own)| {
                head = own;
                body
            })
        };
        Received { head, peer, body, admission: Some(admission) }
    }

    /// A web page cannot send these types to another origin without asking first.
    fn check(&self, parts: &Parts, media_type: &str) -> Result<(), Fault> {
        let soap_types = ["text/xml", "application/soap+xml", "application/xml"];
        let encoding = text_of(&parts.headers, CONTENT_ENCODING);
        if self.tasks.stopping.is_cancelled() {
            Err(Fault::receiver("the server is stopping").with_status(503))
        } else if parts.method != Method::POST {
            Err(Fault::sender("send SOAP by POST, or GET the address with ?wsdl").with_status(405))
        } else if !soap_types.iter().any(|one| one.eq_ignore_ascii_case(media_type)) {
            let reason = format!(
                "the Content-Type is {}; use text/xml or application/soap+xml",
                excerpt(media_type)
            );
            Err(Fault::sender(reason).with_status(415))
        } else if !(encoding.is_empty() || encoding.eq_ignore_ascii_case("identity")) {
            Err(Fault::sender(format!("the Content-Encoding {} is not read", excerpt(encoding)))
                .with_status(415))
        } else {
            Ok(())
        }
    }

    async fn read(&self, body: &mut Body) -> Result<(Bytes, Admission), Fault> {
        let limits = &self.limits;
        let busy = |limit: usize, name| {
            Fault::receiver(format!("the server is at its {name} of {limit}; try again"))
                .with_status(503)
        };
        let oversized = || {
            let limit = limits.max_request_bytes;
            Fault::sender(format!(
                "the request is larger than the limit of {limit} bytes (max-request-size)"
            ))
        };
        if body.size_hint().lower() > limits.max_request_bytes as u64 {
            return Err(oversized());
        }
        let open = self.open.clone().try_acquire_owned();
        let open = open.map_err(|_| busy(limits.max_open_requests, "max-open-requests"))?;
        let mut admission = Admission { _open: open, bytes: 0, buffered: self.buffered.clone() };
        let (mut first, mut joined) = (Bytes::new(), Vec::new());
        let start = Instant::now();
        while !body.is_end_stream() {
            // Or a trickle could keep its place for ever.
            let earned = limits.read_timeout + transfer_time(admission.bytes);
            let patience = limits.read_timeout.min(earned.saturating_sub(start.elapsed()));
            let silent =
                |_| Fault::sender("the request arrives too slowly (read-timeout)").with_status(408);
            let Some(frame) = timeout(patience, body.frame()).await.map_err(silent)? else {
                break;
            };
            let frame =
                frame.map_err(|error| Fault::sender(format!("the request broke off: {error}")))?;
            let Ok(chunk) = frame.into_data() else { continue };
            admission.bytes += chunk.len();
            let buffered = self.buffered.fetch_add(chunk.len(), Relaxed) + chunk.len();
            if admission.bytes > limits.max_request_bytes {
                return Err(oversized());
            } else if buffered > limits.max_buffered_bytes {
                return Err(busy(limits.max_buffered_bytes, "max-buffered-size"));
            } else if admission.bytes == chunk.len() {
                first = chunk;
            } else {
                joined.extend_from_slice(&std::mem::take(&mut first));
                joined.extend_from_slice(&chunk);
            }
        }
        Ok((if joined.is_empty() { first } else { joined.into() }, admission))
    }
}
