//! `soap://` and `soaps://` URLs.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::AUTHORIZATION;
use jms_core::backend::{Backend, EventSink, Hello, Link, Provider, ProviderUrl, Reconnection};
use jms_core::{DestinationPolicy, Error, ErrorKind, Metadata, Policies, Result, async_trait};
use percent_encoding::percent_decode_str;

use super::client;
use crate::http::{Http, Target, basic_credentials, certificates_in};
use crate::soap::Endpoint;
use crate::support::blocking;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Above a batch of messages of the largest size that a limit can allow.
const LONGEST_ANSWER: usize = 1 << 30;
const LONGEST_FILE: u64 = 1 << 20;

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

fn has_only_policies(url: &ProviderUrl) -> bool {
    let mut rest = url.clone();
    rest.take_durable_policy(DestinationPolicy::new()).is_ok() && rest.finish().is_ok()
}

async fn read_file(parameter: &'static str, path: PathBuf) -> Result<Vec<u8>> {
    blocking(move || {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(&path)
            .and_then(|file| file.take(LONGEST_FILE).read_to_end(&mut bytes));
        read.map_err(|error| {
            invalid(format!("the {parameter} {} cannot be read: {error}", path.display()))
        })?;
        Ok(bytes)
    })
    .await?
}

#[async_trait]
impl Provider for SoapProvider {
    fn schemes(&self) -> &[&str] {
        &["soap", "soaps"]
    }

    async fn open(&self, mut url: ProviderUrl, policies: Policies) -> Result<Arc<dyn Backend>> {
        let reconnection = Reconnection::take_from(&mut url)?;
        let (ca_file, password_file) = (url.take("ca-file")?, url.take("password-file")?);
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
        let location = url.location().trim_end_matches('/');
        let location =
            location.strip_suffix("/jms").filter(|rest| *rest != "/").unwrap_or(location);
        let endpoint =
            Endpoint::new(format!("http{}:{location}/jms", if is_secure { "s" } else { "" }));
        let target = Target::new(&endpoint, CONNECT_TIMEOUT, LONGEST_ANSWER).ok();
        let target = target.filter(|target| target.uri.path().ends_with("/jms")).ok_or_else(|| {
            invalid("write soap://HOST:PORT, with any special character of a password percent-encoded")
        })?;
        let password_file = match (password_file, endpoint.split_credentials().1) {
            (None, Some(user)) if !user.contains(':') => {
                return Err(invalid(
                    "the URL names a user and no password; add one, or password-file=PATH",
                ));
            }
            (None, _) => None,
            (Some(path), Some(user)) if !user.contains(':') => {
                Some((percent_decode_str(user).collect(), path))
            }
            (Some(_), _) => {
                return Err(invalid("password-file needs soap://USER@HOST:PORT, with no password"));
            }
        };
        let roots = match ca_file {
            Some(_) if !is_secure => return Err(invalid("ca-file is for TLS; write soaps://")),
            Some(path) => certificates_in(&read_file("ca-file", path).await?)?,
            None => Vec::new(),
        };
        let http = Arc::new(Http::new(None, roots));
        Ok(reconnection.wrap(Arc::new(Remote { http, target, password_file })))
    }
}

struct Remote {
    http: Arc<Http>,
    target: Target,
    /// With the user. It is read for each link, so that a password can change.
    password_file: Option<(Vec<u8>, PathBuf)>,
}

#[async_trait]
impl Backend for Remote {
    async fn connect(&self, hello: Hello, events: EventSink) -> Result<(Arc<dyn Link>, Metadata)> {
        let mut target = self.target.clone();
        if let Some((user, path)) = &self.password_file {
            let read = read_file("password-file", path.clone()).await;
            // It may be in the middle of being replaced.
            let bytes = read.map_err(|error| error.with_retryable(true))?;
            let text = crate::xml::decode(&bytes, Some("utf-8"))
                .map_err(|_| invalid("the password-file is not text; save it as UTF-8"))?;
            let password = text.lines().next().unwrap_or_default().as_bytes();
            target
                .headers
                .insert(AUTHORIZATION, basic_credentials(&[user, &b":"[..], password].concat())?);
        }
        client::connect(self.http.clone(), target, hello, events).await
    }
}
