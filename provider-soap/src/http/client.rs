//! One POST and its answer, over kept connections. Redirects are never followed.

use std::error::Error as StdError;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Request, StatusCode, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::Connect;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use jms_core::{Error, ErrorKind, Result};
use jms_net::tls::{Trust, certificate_refusal};
use percent_encoding::percent_decode_str;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};

use super::AllowList;
use super::connector::{Connector, resolve};
use crate::soap::{Endpoint, Envelope, Fault, Outgoing, SoapVersion};
use crate::support::transfer_time;
use crate::xml::{self, Bounds};

/// Less than servers commonly keep an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct Http {
    connector: Connector,
    trust: Trust,
    plain: Client<Connector, Full<Bytes>>,
    /// Made when first needed, since the system's certificates are slow to load.
    secure: OnceCell<Client<HttpsConnector<Connector>, Full<Bytes>>>,
}

/// Where a request goes, and on what terms.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) timeout: Duration,
    pub(crate) longest_answer: usize,
}

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) body: Bytes,
    content_type: Option<HeaderValue>,
}

pub(crate) fn basic_credentials(user_and_password: &[u8]) -> Result<HeaderValue> {
    let mut value = header_value(format!("Basic {}", BASE64_STANDARD.encode(user_and_password)))?;
    value.set_sensitive(true);
    Ok(value)
}

fn header_value(text: String) -> Result<HeaderValue> {
    text.try_into().map_err(|_| {
        Error::new(ErrorKind::InvalidArgument, "an action has a character that HTTP cannot carry")
    })
}

pub(crate) fn charset_of(content_type: &str) -> Option<&str> {
    let mut parameters = content_type.split(';').filter_map(|one| one.split_once('='));
    let (_, value) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))?;
    Some(value.trim().trim_matches(['"', '\''])).filter(|label| !label.is_empty())
}

impl Target {
    pub(crate) fn new(
        endpoint: &Endpoint,
        timeout: Duration,
        longest_answer: usize,
    ) -> Result<Self> {
        let (address, credentials) = endpoint.split_credentials();
        let has_valid_port = |uri: &Uri| {
            uri.port().is_some() || uri.authority().map(|one| one.as_str()) == uri.host()
        };
        let uri = (address.parse::<Uri>().ok())
            .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
            .filter(|uri| uri.host().is_some_and(|host| !host.is_empty()) && has_valid_port(uri))
            .ok_or_else(|| {
                // It is not shown, since any part may be a password that lacks an escape.
                let description = "the address is not an http:// or https:// URL";
                Error::new(ErrorKind::InvalidArgument, description)
            })?;
        let mut headers = HeaderMap::new();
        if let Some(credentials) = credentials {
            let decoded: Vec<u8> = percent_decode_str(credentials).collect();
            headers.insert(AUTHORIZATION, basic_credentials(&decoded)?);
        }
        Ok(Self { uri, headers, timeout, longest_answer })
    }

    /// The host and port, which unlike the path are no secret.
    pub(crate) fn host(&self) -> &str {
        self.uri.authority().map_or("", |authority| authority.as_str())
    }
}

fn client<C: Connect + Clone>(connector: C) -> Client<C, Full<Bytes>> {
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .http1_title_case_headers(true)
        .build(connector)
}

impl Http {
    pub(crate) fn new(allowed: Option<AllowList>, trust: Trust) -> Self {
        let connector = Connector(allowed.map(Arc::new));
        Self { plain: client(connector.clone()), connector, trust, secure: OnceCell::new() }
    }

    /// Fails unless the target's host has an address that is allowed.
    pub(crate) async fn check(&self, target: &Target) -> Result<()> {
        resolve(&target.uri, self.connector.0.as_deref()).await.map(drop)
    }

    pub(crate) async fn send(&self, target: &Target, envelope: &Outgoing) -> Result<Answer> {
        self.post(target, envelope.version, &envelope.action, envelope.to_bytes()).await
    }

    pub(crate) async fn post(
        &self,
        target: &Target,
        version: SoapVersion,
        action: &str,
        envelope: Bytes,
    ) -> Result<Answer> {
        jms_core::internal::current_runtime()?;
        let received = AtomicUsize::new(0);
        let (sent, mut request) = (envelope.len(), Request::new(Full::new(envelope)));
        *request.method_mut() = hyper::Method::POST;
        *request.uri_mut() = target.uri.clone();
        *request.headers_mut() = target.headers.clone();
        let (headers, content_type) = (request.headers_mut(), version.content_type());
        let action = action.replace('\\', "%5C").replace('"', "%22");
        if version == SoapVersion::V11 {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
            headers.insert("soapaction", header_value(format!("\"{action}\""))?);
        } else {
            headers.insert(
                CONTENT_TYPE,
                header_value(format!("{content_type}; action=\"{action}\""))?,
            );
        }
        let (mut exchange, start) =
            (pin!(self.exchange(target, request, &received)), Instant::now());
        loop {
            // Each byte that has crossed buys time, so a large message passes a slow link.
            let allowed =
                target.timeout.saturating_add(transfer_time(sent + received.load(Relaxed)));
            let Some(left) = allowed.checked_sub(start.elapsed()).filter(|left| !left.is_zero())
            else {
                let description = format!("{} did not answer in {allowed:?}", target.host());
                return Err(Error::new(ErrorKind::ConnectionLost, description));
            };
            if let Ok(answer) = timeout(left, exchange.as_mut()).await {
                return answer;
            }
        }
    }

    async fn exchange(
        &self,
        target: &Target,
        request: Request<Full<Bytes>>,
        received: &AtomicUsize,
    ) -> Result<Answer> {
        let response = if target.uri.scheme_str() == Some("https") {
            let secure = self.secure.get_or_try_init(|| async {
                let config = self.trust.client_config().await?;
                Ok::<_, Error>(client(HttpsConnector::from((self.connector.clone(), config))))
            });
            secure.await?.request(request).await
        } else {
            self.plain.request(request).await
        };
        let (mut head, body) = response.map_err(|error| explain(target, &error))?.into_parts();
        let body = body.map_frame(|frame| {
            received.fetch_add(frame.data_ref().map_or(0, Bytes::len), Relaxed);
            frame
        });
        let body = Limited::new(body, target.longest_answer).collect().await;
        let body = body.map_err(|error| explain(target, &*error))?.to_bytes();
        Ok(Answer { status: head.status, body, content_type: head.headers.remove(CONTENT_TYPE) })
    }
}

fn explain(target: &Target, mut error: &(dyn StdError + 'static)) -> Error {
    let host = target.host();
    loop {
        if let Some(own) = error.downcast_ref::<Error>() {
            return own.clone();
        }
        if let Some(tls) = error.downcast_ref::<rustls::Error>() {
            let cause = certificate_refusal(tls)
                .map_or_else(|| format!("{tls}; check that it serves TLS"), |one| one.to_string());
            return Error::new(ErrorKind::Security, format!("TLS with {host} failed: {cause}"));
        }
        // An I/O error's source skips the error that it wraps.
        let wrapped = error.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref());
        match wrapped.map(|inner| inner as &(dyn StdError + 'static)).or(error.source()) {
            Some(cause) => error = cause,
            None => {
                let description = format!("the exchange with {host} failed: {error}");
                return Error::new(ErrorKind::ConnectionLost, description);
            }
        }
    }
}

impl Answer {
    /// Gives `read` the envelope, which may hold a fault, or nothing for a success without one.
    pub(crate) fn read<T>(
        &self,
        bounds: Bounds,
        read: impl FnOnce(Option<&Envelope<'_, '_>>) -> Result<T>,
    ) -> Result<T> {
        if self.status.is_success() && self.body.trim_ascii().is_empty() {
            return read(None);
        }
        let content_type = self.content_type.as_ref().and_then(|value| value.to_str().ok());
        let text = xml::decode(&self.body, content_type.and_then(charset_of));
        let text = text.map_err(|problem| self.refusal(&problem))?;
        let document = xml::parse(&text, bounds).map_err(|problem| self.refusal(&problem))?;
        let envelope = Envelope::read(&document).map_err(|fault| self.refusal(&fault.0.reason))?;
        if !self.status.is_success() && envelope.fault().is_none() {
            return Err(self.refusal(""));
        }
        read(Some(&envelope))
    }

    /// As [`read`](Self::read), with a fault as the error.
    pub(crate) fn read_success<T>(
        &self,
        bounds: Bounds,
        read: impl FnOnce(Option<&Envelope<'_, '_>>) -> Result<T>,
    ) -> Result<T> {
        self.read(bounds, |envelope| match envelope.and_then(Envelope::fault) {
            Some(fault) => Err(Fault::to_error(fault)),
            None => read(envelope),
        })
    }

    fn refusal(&self, problem: &str) -> Error {
        let status = self.status;
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            let description =
                format!("the endpoint answered {status}; check the user and password");
            Error::new(ErrorKind::Security, description)
        } else if status.is_success() {
            Error::new(
                ErrorKind::MessageFormat,
                format!("the endpoint's answer is not SOAP: {problem}"),
            )
        } else {
            Error::new(
                ErrorKind::ConnectionLost,
                format!("the endpoint answered {status}; check its URL"),
            )
            .with_code(status.as_str())
        }
    }
}
