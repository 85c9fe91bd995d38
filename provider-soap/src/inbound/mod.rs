//! HTTP as a server, for whatever listens: bounded requests in, and envelopes out.

mod gate;
mod quota;
mod reply;
mod request;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use gate::{Identity, WRONG_PASSWORD, failed_authentication, forbidden};
use jms_core::{Error, ErrorKind, Result};
use jms_net::admission::{Admission, Site};
use jms_net::http::Serving;
pub(crate) use jms_net::http::{Socket, basic_credentials_in};
pub(crate) use jms_net::listener::{Budget, Charge};
pub(crate) use jms_net::listener::{Listener, Tasks};
use jms_net::tls::Trust;
pub(crate) use quota::{Quota, Share};
pub(crate) use reply::Reply;
pub(crate) use request::{Head, Proof, Received, Vouch};
#[cfg(feature = "fuzzing")]
pub(crate) use request::{read_envelope, up_to_the_body};
use tokio::sync::Semaphore;

use crate::http::{AllowList, Http};

/// Replies and acknowledgements on their way to other addresses.
const MOST_POSTS_ASIDE: usize = 256;
/// A tree takes several times the room of its text, so only so many large ones are made at once.
const MOST_LARGE_PARSES: usize = 2;
/// Clients that have yet to prove a name may fill one part in so many of `max-buffered-size`.
const STRANGERS_SHARE: usize = 4;

/// Bounds on requests. Going over one gives a fault that names it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RequestLimits {
    /// One request's body: `max-request-size`, 24 MiB, which holds a message of 16 MiB as base64.
    pub max_request_bytes: usize,
    /// The nesting of elements: `max-depth`, 128.
    pub max_depth: usize,
    /// Elements, attributes and texts: `max-nodes`, 500,000.
    pub max_nodes: usize,
    /// Requests under way, and connections: `max-open-requests`, 16,384.
    pub max_open_requests: usize,
    /// The bodies of all requests and large responses under way: `max-buffered-size`, 256 MiB.
    pub max_buffered_bytes: usize,
    /// The longest silence in a request or a response, or between requests: `read-timeout`, 30 s.
    pub read_timeout: Duration,
}

impl Default for RequestLimits {
    fn default() -> Self {
        let bounds = crate::xml::Bounds::default();
        Self {
            max_request_bytes: 24 << 20,
            max_depth: bounds.depth,
            max_nodes: bounds.nodes,
            max_open_requests: 16_384,
            max_buffered_bytes: 256 << 20,
            read_timeout: Duration::from_secs(30),
        }
    }
}

impl RequestLimits {
    pub(crate) fn validate(&self) -> Result<()> {
        let millis = usize::try_from(self.read_timeout.as_millis()).unwrap_or(usize::MAX);
        let ranges = [
            ("max-request-size", self.max_request_bytes, 4096, 1 << 30),
            ("max-depth", self.max_depth, 8, 4096),
            ("max-nodes", self.max_nodes, 64, 1 << 28),
            ("max-open-requests", self.max_open_requests, 1, 1 << 24),
            ("max-buffered-size", self.max_buffered_bytes, self.max_request_bytes, usize::MAX / 2),
            ("read-timeout in milliseconds", millis, 1, 86_400_000),
        ];
        match ranges.into_iter().find(|(_, value, least, most)| !(least..=most).contains(&value)) {
            Some((name, value, least, most)) => Err(Error::new(
                ErrorKind::InvalidConfiguration,
                format!("{name} is {value}; set it from {least} to {most}"),
            )),
            None => Ok(()),
        }
    }
}

/// Who sent a request.
#[derive(Clone, Debug, Default)]
pub(crate) struct Caller {
    /// The name that it has proved.
    pub(crate) user: Option<String>,
    /// What its resources are counted under: that name, or else its IP address.
    pub(crate) client: String,
}

/// What every request of one server or consumer goes through.
pub(crate) struct Front {
    pub(crate) limits: RequestLimits,
    pub(crate) tasks: Tasks,
    /// Reaches only what is allowed.
    pub(crate) http: Arc<Http>,
    pub(crate) admission: Admission,
    site: Site,
    open: Arc<Semaphore>,
    buffered: Budget,
    /// The part of `buffered` whose senders have yet to prove a name.
    from_strangers: Budget,
    large_parses: Arc<Semaphore>,
    posts_aside: Arc<Semaphore>,
}

impl Front {
    pub(crate) fn serving(&self) -> Serving {
        let (max_connections, patience) = (self.limits.max_open_requests, self.limits.read_timeout);
        Serving { tasks: self.tasks.clone(), site: self.site.clone(), max_connections, patience }
    }

    pub(crate) fn new(
        limits: RequestLimits,
        (admission, site): (Admission, Site),
        (allowed, trust): (AllowList, Trust),
    ) -> Result<Self> {
        admission.warn_if_lax();
        Ok(Self {
            admission,
            site,
            tasks: Tasks::new()?,
            http: Arc::new(Http::new(Some(allowed), trust)),
            open: Arc::new(Semaphore::new(limits.max_open_requests)),
            buffered: Budget::new(limits.max_buffered_bytes),
            from_strangers: Budget::new(limits.max_buffered_bytes / STRANGERS_SHARE),
            large_parses: Arc::new(Semaphore::new(MOST_LARGE_PARSES)),
            posts_aside: Arc::new(Semaphore::new(MOST_POSTS_ASIDE)),
            limits,
        })
    }
}
