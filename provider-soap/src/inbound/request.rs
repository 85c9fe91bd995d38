//! From an HTTP request to its SOAP headers and a decoded body.

use std::net::IpAddr;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures::FutureExt;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, EXPECT};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method};
use jms_net::http::client_of;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout};

use super::{Charge, Front, failed_authentication};
use crate::http::charset_of;
use crate::reliable::{self, Reliability};
use crate::soap::{Envelope, Fault, Routing, SoapVersion};
use crate::support::{INLINE_BYTES, blocking, excerpt, transfer_time};
use crate::xml::{self, Bounds};

/// How long the rest of a refused request is read, so that its sender gets to see the fault.
const LINGER: Duration = Duration::from_secs(10);
/// How much of a stranger's envelope is read in search of its credentials.
const STRANGERS_BYTES: usize = 64 << 10;

/// Judges the SOAP headers of a request whose HTTP headers named no user.
pub(crate) type Vouch<'a> = &'a mut (dyn FnMut(&Envelope<'_, '_>) -> Proof + Send);
/// Ends once the credentials are checked, which can take a while.
pub(crate) type Proof = futures::future::BoxFuture<'static, Result<(), Fault>>;

/// What a reply has to know of its request.
#[derive(Clone, Debug, Default)]
pub(crate) struct Head {
    pub(crate) version: SoapVersion,
    pub(crate) routing: Routing,
    pub(crate) reliable: reliable::Headers,
}

/// A request that has been read. It counts against the limits until `slot` is dropped.
pub(crate) struct Received<T> {
    pub(crate) head: Head,
    pub(crate) peer: Option<IpAddr>,
    pub(crate) body: Result<T, Fault>,
    pub(crate) slot: Option<Slot>,
}

pub(crate) struct Slot {
    _open: OwnedSemaphorePermit,
    buffered: Charge,
}

fn text_of(headers: &HeaderMap, name: hyper::header::HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn media_type(headers: &HeaderMap) -> &str {
    text_of(headers, CONTENT_TYPE).split(';').next().unwrap_or_default().trim()
}

impl Head {
    /// What is known before the envelope is read.
    fn of(request: &Parts) -> Self {
        let is_soap_12 = media_type(&request.headers).eq_ignore_ascii_case("application/soap+xml");
        let version = if is_soap_12 { SoapVersion::V12 } else { SoapVersion::V11 };
        Self { version, ..Self::default() }
    }
}

fn busy(limit: usize, name: &str) -> Fault {
    let reason = format!("the server is at its {name} of {limit}; try again");
    Fault::receiver(reason).try_again().with_status(503)
}

/// The start of an envelope, closed after its first child. That is the Header, if it has one.
pub(crate) fn up_to_the_body(start: &[u8], charset: Option<&str>) -> Option<String> {
    use quick_xml::events::Event;
    // The start may end inside a character.
    let text = (0..4)
        .find_map(|cut| xml::decode(&start[..start.len().checked_sub(cut)?], charset).ok())?;
    let mut reader = quick_xml::Reader::from_str(&text);
    let mut next_element = || loop {
        match reader.read_event().ok()? {
            Event::Start(tag) => return Some(tag),
            Event::Eof => return None,
            _ => {}
        }
    };
    let (root, header) = (next_element()?, next_element()?);
    reader.read_to_end(header.name()).ok()?;
    let root = str::from_utf8(root.name().into_inner()).ok()?;
    let kept = text.get(..usize::try_from(reader.buffer_position()).ok()?)?;
    Some(format!("{kept}<{}Body/></{root}>", root.strip_suffix("Envelope")?))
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
    /// Answers with a fault, and keeps none of the body.
    pub(crate) fn turn_away(&self, parts: &Parts, body: Body, fault: Fault) -> Response {
        self.discard(parts, body);
        self.refuse(&Head::of(parts), fault)
    }

    fn discard(&self, parts: &Parts, mut body: Body) {
        if !parts.headers.contains_key(EXPECT) {
            let discarding = async move { while let Some(Ok(_)) = body.frame().await {} };
            let stopping = self.tasks.stopping.clone();
            self.tasks
                .spawn(stopping.run_until_cancelled_owned(timeout(LINGER, discarding)).map(drop));
        }
    }

    /// With `vouch`, only the start of the body is kept until that has accepted its headers.
    pub(crate) async fn receive<T: Send + 'static>(
        &self,
        (parts, mut body): (&Parts, Body),
        mut vouch: Option<Vouch<'_>>,
        decode: impl FnOnce(&Envelope<'_, '_>) -> Result<T, Fault> + Send + 'static,
    ) -> Received<T> {
        let (mut head, charset) =
            (Head::of(parts), charset_of(text_of(&parts.headers, CONTENT_TYPE)));
        let peer = client_of(parts).map(|client| client.address().ip().to_canonical());
        let read = async {
            self.check(parts)?;
            self.read(&mut body, charset, &mut vouch).await
        };
        let (bytes, slot) = match read.await {
            Ok(read) => read,
            Err(fault) => {
                self.discard(parts, body);
                return Received { head, peer, body: Err(fault), slot: None };
            }
        };
        let bounds = self.bounds();
        let body = if bytes.len() <= INLINE_BYTES {
            let mut proof = None;
            let decoded = read_envelope(&bytes, (charset, bounds), &mut head, |envelope| {
                proof = vouch.map(|vouch| vouch(envelope));
                decode(envelope)
            });
            match proof {
                Some(proof) => proof.await.and(decoded),
                None => decoded,
            }
        } else {
            let turn = self.large_parses.clone().acquire_owned().await;
            let (charset, mut own) = (charset.map(str::to_owned), head.clone());
            let parsed = blocking(move || {
                let _turn = turn;
                (read_envelope(&bytes, (charset.as_deref(), bounds), &mut own, decode), own)
            });
            parsed.await.map_err(Fault::from).and_then(|(body, own)| {
                head = own;
                body
            })
        };
        Received { head, peer, body, slot: Some(slot) }
    }

    fn bounds(&self) -> Bounds {
        Bounds { depth: self.limits.max_depth, nodes: self.limits.max_nodes }
    }

    /// A web page cannot send these types to another origin without asking first.
    fn check(&self, parts: &Parts) -> Result<(), Fault> {
        let media_type = media_type(&parts.headers);
        let soap_types = ["text/xml", "application/soap+xml", "application/xml"];
        let encoding = text_of(&parts.headers, CONTENT_ENCODING);
        if self.tasks.stopping.is_cancelled() {
            Err(Fault::receiver("the server is stopping").try_again().with_status(503))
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

    fn vouch_by_start(
        &self,
        start: &[u8],
        charset: Option<&str>,
        vouch: Vouch<'_>,
    ) -> Result<Proof, Fault> {
        let text = up_to_the_body(&start[..STRANGERS_BYTES], charset).ok_or_else(|| {
            let reason = "give HTTP Basic credentials, or a UsernameToken in a Header that ends \
                          within the first 64 KiB";
            failed_authentication(reason).with_status(401)
        })?;
        Ok(vouch(&Envelope::read(&xml::parse(&text, self.bounds()).map_err(Fault::sender)?)?))
    }

    /// Leaves `vouch` to the caller only for a body of at most `STRANGERS_BYTES`.
    async fn read(
        &self,
        body: &mut Body,
        charset: Option<&str>,
        vouch: &mut Option<Vouch<'_>>,
    ) -> Result<(Bytes, Slot), Fault> {
        // A larger body is parsed on another thread, where nothing would vouch for it.
        const { assert!(STRANGERS_BYTES <= INLINE_BYTES) };
        let limits = &self.limits;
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
        let mut slot = Slot { _open: open, buffered: self.buffered.charge(0) };
        let mut unproven = vouch.is_some().then(|| self.from_strangers.charge(0));
        let (mut first, mut joined) = (Bytes::new(), Vec::new());
        let start = Instant::now();
        while !body.is_end_stream() {
            // Only while it waits for more can a stranger keep others out.
            if unproven.as_ref().is_some_and(|own| own.bytes() > 0)
                && self.from_strangers.is_exceeded()
            {
                return Err(busy(limits.max_buffered_bytes, "max-buffered-size"));
            }
            // Or a trickle could keep its place for ever.
            let earned = limits.read_timeout + transfer_time(slot.buffered.bytes());
            let patience = limits.read_timeout.min(earned.saturating_sub(start.elapsed()));
            let silent = |_| {
                Fault::sender("the request arrives too slowly (read-timeout)")
                    .try_again()
                    .with_status(408)
            };
            let Some(frame) = timeout(patience, body.frame()).await.map_err(silent)? else {
                break;
            };
            let frame =
                frame.map_err(|error| Fault::sender(format!("the request broke off: {error}")))?;
            let Ok(chunk) = frame.into_data() else { continue };
            slot.buffered.add(chunk.len());
            unproven.iter_mut().for_each(|own| own.add(chunk.len()));
            let bytes = slot.buffered.bytes();
            if bytes > limits.max_request_bytes {
                return Err(oversized());
            } else if self.buffered.is_exceeded() {
                return Err(busy(limits.max_buffered_bytes, "max-buffered-size"));
            } else if bytes == chunk.len() {
                first = chunk;
            } else {
                joined.extend_from_slice(&std::mem::take(&mut first));
                joined.extend_from_slice(&chunk);
            }
            if let Some(vouch) = vouch.take_if(|_| bytes > STRANGERS_BYTES) {
                self.vouch_by_start(
                    if joined.is_empty() { &first } else { &joined },
                    charset,
                    vouch,
                )?
                .await?;
                unproven = None;
            }
        }
        Ok((if joined.is_empty() { first } else { joined.into() }, slot))
    }
}
