//! `soap://` and `soaps://` URLs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::AUTHORIZATION;
use jms_core::backend::{
    Backend, EventSink, Hello, Provider, ProviderUrl, Reconnection, Transport,
};
use jms_core::{DestinationPolicy, Error, ErrorKind, Metadata, Policies, Result, async_trait};
use jms_net::credentials::{self, Login};
use jms_net::tls::Trust;

use super::client;
use crate::http::{Http, Target, basic_credentials};
use crate::soap::Endpoint;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Above a batch of messages of the largest size that a limit can allow.
const LONGEST_ANSWER: usize = 1 << 30;

/// Opens `soap://[USER[:PASSWORD]@]HOST:PORT[/PATH]`, and `soaps://` for TLS.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SoapProvider;

impl SoapProvider {
    /// The provider.
    pub fn new() -> Self {
        Self
    }
}

fn invalid(description: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, description.into())
}

fn misplaced_policies() -> Error {
    invalid(
        "destination policies are the server's; set them where it is started, or give a consumer \
         its own with Source::redelivery",
    )
}

/// It shows no part of the URL, any of which could be a password that lacks an escape.
fn malformed() -> Error {
    invalid("write soap://HOST:PORT, with any special character of a password percent-encoded")
}

fn has_only_policies(url: &ProviderUrl) -> bool {
    let mut rest = url.clone();
    rest.take_durable_policy(DestinationPolicy::new()).is_ok() && rest.finish().is_ok()
}

#[async_trait]
impl Provider for SoapProvider {
    fn schemes(&self) -> &[&str] {
        &["soap", "soaps"]
    }

    async fn open(&self, mut url: ProviderUrl, policies: Policies) -> Result<Arc<dyn Backend>> {
        let reconnection = Reconnection::take_from(&mut url)?;
        let (ca_file, password_file) =
            (url.take::<PathBuf>("ca-file")?, url.take("password-file")?);
        url.finish().map_err(|unknown| {
            if has_only_policies(&url) {
                misplaced_policies().with_source(unknown)
            } else {
                unknown
            }
        })?;
        if policies != Policies::new() {
            return Err(misplaced_policies());
        }
        let is_secure = url.scheme() == "soaps";
        let location = url.location().strip_prefix("//").ok_or_else(malformed)?;
        let (credentials, place) = credentials::split(location.trim_end_matches('/'));
        // The `@` may as well be part of the path.
        if credentials.is_some_and(|text| text.contains('/')) {
            return Err(malformed());
        }
        let place = place.strip_suffix("/jms").unwrap_or(place);
        let endpoint =
            Endpoint::new(format!("http{}://{place}/jms", if is_secure { "s" } else { "" }));
        let target = Target::new(&endpoint, CONNECT_TIMEOUT, LONGEST_ANSWER).ok();
        let target =
            target.filter(|target| target.uri.path().ends_with("/jms")).ok_or_else(malformed)?;
        let login = Login::of(credentials, password_file, None)?;
        if ca_file.is_some() && !is_secure {
            return Err(invalid("ca-file is for TLS; write soaps://"));
        }
        let http = Arc::new(Http::new(None, Trust::of(ca_file).await?));
        Ok(reconnection.wrap(Arc::new(Remote { http, target, login })))
    }
}

struct Remote {
    http: Arc<Http>,
    target: Target,
    login: Option<Login>,
}

#[async_trait]
impl Backend for Remote {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let mut target = self.target.clone();
        if let Some(login) = &self.login {
            let both = format!("{}:{}", login.user(), login.password().await?);
            target.headers.insert(AUTHORIZATION, basic_credentials(both.as_bytes())?);
        }
        client::connect(self.http.clone(), target, hello, events).await
    }
}
