//! Settings of a server.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jms_core::{ConnectionFactory, Error, ErrorKind, Result};
use jms_net::admission::Admission;
use jms_net::tls::Trust;

use super::Service;
use crate::http::{AllowList, Target};
use crate::inbound::{Listener, RequestLimits};
use crate::soap::Endpoint;
use crate::support::excerpt;

/// Settings of a [`Server`](super::Server).
#[derive(Clone)]
#[must_use]
pub struct ServerOptions {
    pub(super) name: String,
    pub(super) public_url: Option<String>,
    pub(super) users: HashMap<String, String>,
    pub(super) is_open: bool,
    admission: Option<Admission>,
    pub(super) allowed: AllowList,
    pub(super) trust: Trust,
    pub(super) state: Option<Arc<dyn ConnectionFactory>>,
    pub(super) limits: RequestLimits,
    pub(super) max_resources: usize,
    pub(super) max_backlog_bytes: u64,
    pub(super) lease: Duration,
    pub(super) max_backoff: Duration,
    pub(super) services: HashMap<String, Arc<dyn Service>>,
    pub(super) metrics: Option<Arc<dyn Fn() -> String + Send + Sync>>,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            name: "default".into(),
            public_url: None,
            users: HashMap::new(),
            is_open: false,
            admission: None,
            allowed: AllowList::default(),
            trust: Trust::default(),
            state: None,
            limits: RequestLimits::default(),
            max_resources: 10_000,
            max_backlog_bytes: 1 << 30,
            lease: Duration::from_secs(20),
            max_backoff: Duration::from_secs(10),
            services: HashMap::new(),
            metrics: None,
        }
    }
}

impl ServerOptions {
    /// Admits only this system user, over loopback, and posts callbacks only to loopback.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the server's records, so that several servers can share a store. Default: `default`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets the URL that references begin with. Without it, that is the one each request came to.
    /// A server with no users also answers to its host name, as a proxy may pass that on.
    pub fn public_url(self, url: impl Into<String>) -> Self {
        Self { public_url: Some(url.into().trim_end_matches('/').to_owned()), ..self }
    }

    /// Adds a user. Once there is one, every request needs HTTP Basic credentials or a WS-Security
    /// UsernameToken.
    pub fn user(mut self, name: impl Into<String>, password: impl Into<String>) -> Self {
        self.users.insert(name.into(), password.into());
        self
    }

    /// Admits anyone who can connect, and lets the server listen off loopback with no users.
    pub fn without_authentication(self) -> Self {
        Self { is_open: true, ..self }
    }

    /// Has this decide who gets in and what each may do, in place of [`user`](Self::user).
    pub fn admission(self, admission: Admission) -> Self {
        Self { admission: Some(admission), ..self }
    }

    /// Lets the server post to an IP address or a network, such as `10.1.0.0/16`, beside loopback.
    pub fn allow_callback(mut self, network: &str) -> Result<Self> {
        self.allowed.add(network).map(|()| self)
    }

    /// Trusts only these certificates, given as PEM, for callbacks over TLS.
    pub fn trust(self, certificates: impl AsRef<[u8]>) -> Result<Self> {
        Ok(Self { trust: Trust::only(certificates.as_ref())?, ..self })
    }

    /// Keeps the server's records in another provider, for one that has no keyed records. Reliable
    /// messaging is then refused, since a message and its number cannot be stored together.
    pub fn state(self, factory: Arc<dyn ConnectionFactory>) -> Self {
        Self { state: Some(factory), ..self }
    }

    /// Sets the bounds on requests.
    pub fn limits(self, limits: RequestLimits) -> Self {
        Self { limits, ..self }
    }

    /// Sets how many resources, connections and sequences one client may have. All clients together
    /// may have ten times that. Default: 10,000.
    pub fn max_resources(self, count: usize) -> Self {
        Self { max_resources: count, ..self }
    }

    /// Sets the backlog at which a pull point is full, and a subscription is dead-lettered and ended.
    /// Default: 1 GiB.
    pub fn max_backlog_bytes(self, bytes: u64) -> Self {
        Self { max_backlog_bytes: bytes, ..self }
    }

    /// Sets how long a silent `soap://` client keeps its connection. Default: 20 s.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Sets the longest wait between attempts at a callback. Default: 10 s.
    pub fn max_backoff(self, wait: Duration) -> Self {
        Self { max_backoff: wait, ..self }
    }

    /// Serves `service` at `/services/NAME`, and its resources below that.
    pub fn service(mut self, name: impl Into<String>, service: impl Service + 'static) -> Self {
        self.services.insert(name.into(), Arc::new(service));
        self
    }

    /// Adds what `render` gives, in Prometheus's text format, to the gauges at `/metrics`.
    pub fn metrics(self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        Self { metrics: Some(Arc::new(render)), ..self }
    }

    /// Fails if a server would refuse these options, or this listener under them.
    pub fn check(&self, listener: &Listener) -> Result<()> {
        self.validate()?;
        self.rule()?.check_listener(listener.local_addr())
    }

    pub(super) fn rule(&self) -> Result<Admission> {
        match &self.admission {
            None => Admission::new(self.users.clone(), self.is_open),
            Some(admission) if self.users.is_empty() && !self.is_open => Ok(admission.clone()),
            Some(_) => Err(Error::new(
                ErrorKind::InvalidConfiguration,
                "an admission says who gets in; give no user and no no-auth beside it",
            )),
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        self.limits.validate()?;
        let refuse =
            |description: String| Err(Error::new(ErrorKind::InvalidConfiguration, description));
        let is_plain = |name: &&String| {
            (1..=64).contains(&name.len())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
        };
        if let Some(name) = self.services.keys().chain([&self.name]).find(|name| !is_plain(name)) {
            return refuse(format!(
                "the name {} is not 1 to 64 letters, digits, - or _",
                excerpt(name)
            ));
        }
        if let Some(url) = &self.public_url
            && (url.contains(['?', '#', '@'])
                || Target::new(&Endpoint::new(url), self.lease, 0).is_err())
        {
            return refuse("the public-url is not like https://HOST:PORT/PATH".into());
        }
        if !(Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&self.lease) {
            return refuse("the lease is out of range; set it from 100ms to 1h".into());
        }
        if self.max_backoff.is_zero() {
            return refuse("max-backoff is 0, so a failing callback gets no rest; raise it".into());
        }
        if self.max_resources == 0 || self.max_backlog_bytes == 0 {
            return refuse(
                "max-resources or max-backlog-size is 0, so nothing fits; raise it".into(),
            );
        }
        Ok(())
    }
}

impl fmt::Debug for ServerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerOptions")
            .field("name", &self.name)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
