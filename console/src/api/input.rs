//! Reading a request's path, query and body. A name that is not known is refused, since a misspelt
//! selector would otherwise select everything.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use futures::StreamExt;
use jms_core::{Bytes, Destination, Error, ErrorKind};
use jms_net::listener::Charge;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use crate::problem::{Answer, Problem};
use crate::shared::{PATIENCE, Shared};

const LONGEST_JSON_BYTES: usize = 256 << 10;
/// A body that comes more slowly than this is given up on.
const LEAST_BYTES_A_SECOND: f64 = 1024.;

/// The parameters in a path.
pub(super) struct Named<T>(pub(super) T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Named<T> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Answer<Self> {
        let path = Path::from_request_parts(request, state).await;
        path.map(|Path(named)| Self(named)).map_err(|error| Problem::not_found(error.body_text()))
    }
}

/// The destination in a path.
pub(super) struct Subject(pub(super) Destination);

impl<S: Send + Sync> FromRequestParts<S> for Subject {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Answer<Self> {
        #[derive(Deserialize)]
        struct Parameters {
            name: String,
        }

        let Named(Parameters { name }) = Named::from_request_parts(request, state).await?;
        let is_topic = request.uri.path().starts_with("/api/topics/");
        Ok(Self(if is_topic { Destination::topic(name) } else { Destination::queue(name) }?))
    }
}

/// The parameters in a query.
pub(super) struct Asked<T>(pub(super) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Asked<T> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Answer<Self> {
        let query = Query::try_from_uri(&request.uri);
        query.map(|Query(asked)| Self(asked)).map_err(|error| Problem::invalid(error.body_text()))
    }
}

/// A body of JSON. It must be there, and the query must be empty.
pub(super) struct Given<T, const LIMIT: usize = LONGEST_JSON_BYTES>(pub(super) T);

impl<T: DeserializeOwned, const LIMIT: usize> FromRequest<Arc<Shared>> for Given<T, LIMIT> {
    type Rejection = Problem;

    async fn from_request(request: Request, shared: &Arc<Shared>) -> Answer<Self> {
        if request.uri().query().is_some_and(|query| !query.is_empty()) {
            return Err(Problem::invalid("this takes no query; give its fields in a body of JSON"));
        }
        let (body, _charge) = read_body(shared, request.into_body(), LIMIT).await?;
        let wrong = |error| {
            Problem::invalid(format_args!(
                "the body is not the JSON object that this takes: {error}"
            ))
        };
        // A list would otherwise pass for the fields in their order.
        let fields: serde_json::Map<_, _> =
            serde_json::from_str(&text_of(&body)?).map_err(wrong)?;
        if let Some((name, _)) = fields.iter().find(|(_, value)| value.is_null()) {
            return Err(Problem::invalid(format_args!(
                "{name:?} is null; give it a value, or leave it out"
            )));
        }
        serde_json::from_value(fields.into()).map(Self).map_err(wrong)
    }
}

/// For a request whose fields are all in its query. One in a body would be ignored, so it is refused.
pub(super) struct NoBody;

impl FromRequest<Arc<Shared>> for NoBody {
    type Rejection = Problem;

    async fn from_request(request: Request, shared: &Arc<Shared>) -> Answer<Self> {
        let (body, _charge) = read_body(shared, request.into_body(), LONGEST_JSON_BYTES).await?;
        matches!(text_of(&body)?.trim(), "" | "{}")
            .then_some(Self)
            .ok_or_else(|| Problem::invalid("this takes no body; leave it out"))
    }
}

/// For a request that changes something, and takes neither a query nor a body.
pub(super) struct Nothing;

impl FromRequest<Arc<Shared>> for Nothing {
    type Rejection = Problem;

    async fn from_request(request: Request, shared: &Arc<Shared>) -> Answer<Self> {
        if request.uri().query().is_some_and(|query| !query.is_empty()) {
            return Err(Problem::invalid("this takes no query; leave it out"));
        }
        NoBody::from_request(request, shared).await.map(|NoBody| Self)
    }
}

/// A file from Windows can have a byte order mark, and be UTF-16.
pub(super) fn text_of(body: &[u8]) -> jms_core::Result<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(body);
    (!is_malformed)
        .then_some(text)
        .ok_or_else(|| Error::new(ErrorKind::InvalidArgument, "the body is not UTF-8"))
}

pub(super) async fn read_body(
    shared: &Shared,
    body: Body,
    limit: usize,
) -> Answer<(Bytes, Charge)> {
    let (mut chunks, mut bytes, mut charge) =
        (body.into_data_stream(), Vec::new(), shared.budget.charge(0));
    let began = Instant::now();
    loop {
        let earned = Duration::from_secs_f64(bytes.len() as f64 / LEAST_BYTES_A_SECOND);
        let next = timeout_at(Instant::now().min(began + earned) + PATIENCE, chunks.next()).await;
        let Some(chunk) = next.map_err(|_| Problem::invalid("the body has not come in time"))?
        else {
            return Ok((bytes.into(), charge));
        };
        let chunk =
            chunk.map_err(|error| Problem::invalid(format_args!("the body broke off: {error}")))?;
        if bytes.len() + chunk.len() > limit {
            return Err(Error::new(
                ErrorKind::LimitExceeded,
                format!("the body is over the limit of {limit} bytes"),
            )
            .into());
        }
        charge.add(chunk.len());
        if shared.budget.is_exceeded() {
            return Err(Problem::busy("too many bytes are under way"));
        }
        bytes.extend_from_slice(&chunk);
    }
}

/// A duration such as `30s`, or a number of seconds.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Span(pub(super) Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read =
            text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
        read.map(Self).map_err(|_| format!("{text:?} is not a duration, such as 30s or 5m"))
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A text as a selector writes it.
pub(super) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
