//! What an `amqp:` URL says.

use std::path::PathBuf;
use std::time::Duration;

use jms_core::backend::ProviderUrl;
use jms_core::{Capabilities, DestinationPolicy, Error, ErrorKind, Policies, Result};
use jms_net::credentials::{self, Login, PasswordCallback};
use percent_encoding::percent_decode_str;

const PLAIN_PORT: u16 = 5672;
const TLS_PORT: u16 = 5671;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Host {
    pub(crate) name: String,
    pub(crate) port: u16,
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') { write!(f, "[{name}]:{port}") } else { write!(f, "{name}:{port}") }
    }
}

pub(crate) struct Options {
    pub(crate) hosts: Vec<Host>,
    pub(crate) vhost: Option<String>,
    pub(crate) login: Option<Login>,
    pub(crate) is_secure: bool,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) connect_timeout: Duration,
    /// The silence after which the broker is given up.
    pub(crate) idle_timeout: Duration,
    pub(crate) resends: bool,
    pub(crate) confirms_non_persistent: bool,
    pub(crate) policies: Policies,
}

pub(crate) fn invalid(description: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, description.into())
}

/// It shows no part of the URL, any of which could be a password that lacks an escape.
fn malformed() -> Error {
    invalid(
        "write amqp://USER:PASSWORD@HOST:PORT, with commas between hosts, and with any special \
         character of a password percent-encoded",
    )
}

fn decoded(text: &str) -> Result<String> {
    let text = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    text.map(Into::into).ok_or_else(malformed)
}

impl Options {
    pub(crate) fn of(
        mut url: ProviderUrl,
        policies: Policies,
        callback: Option<PasswordCallback>,
    ) -> Result<Self> {
        let is_secure = url.scheme() == "amqps";
        let location = url.location().strip_prefix("//").ok_or_else(malformed)?.to_owned();
        let (credentials, rest) = credentials::split(&location);
        let (hosts, vhost) = rest.split_once('/').unwrap_or((rest, ""));
        let default_port = if is_secure { TLS_PORT } else { PLAIN_PORT };
        let options = Self {
            hosts: hosts
                .split(',')
                .map(|host| host_of(host, default_port))
                .collect::<Option<_>>()
                .ok_or_else(malformed)?,
            vhost: Some(decoded(vhost)?).filter(|vhost| !vhost.is_empty()),
            login: Login::of(credentials, url.take("password-file")?, callback)?,
            is_secure,
            ca_file: url.take("ca-file")?,
            connect_timeout: url
                .take_duration("connect-timeout")?
                .unwrap_or(Duration::from_secs(10)),
            idle_timeout: url.take_duration("idle-timeout")?.unwrap_or(Duration::from_secs(60)),
            resends: url.take("resend")?.unwrap_or(true),
            confirms_non_persistent: url.take("confirm-non-persistent")?.unwrap_or(true),
            policies: take_policies(&mut url, policies)?,
        };
        url.finish()?;
        if options.ca_file.is_some() && !is_secure {
            return Err(invalid("ca-file is for TLS; write amqps://"));
        }
        let timeouts = [options.connect_timeout, options.idle_timeout];
        if timeouts.iter().any(|timeout| !(1..=86_400_000).contains(&timeout.as_millis())) {
            return Err(invalid("connect-timeout and idle-timeout are from 1ms to 24h"));
        }
        Ok(options)
    }
}

fn host_of(text: &str, default_port: u16) -> Option<Host> {
    let (name, port) = match text.strip_prefix('[') {
        Some(bracketed) => bracketed
            .split_once(']')
            .filter(|(name, _)| name.parse::<std::net::Ipv6Addr>().is_ok())?,
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    let port = if port.is_empty() { default_port } else { port.strip_prefix(':')?.parse().ok()? };
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_' | ':');
    (!name.is_empty() && name.chars().all(is_allowed) && port != 0)
        .then(|| Host { name: name.into(), port })
}

/// Retries are the client's to carry out, and bounds are the broker's.
fn take_policies(url: &mut ProviderUrl, policies: Policies) -> Result<Policies> {
    let unbounded = DestinationPolicy::new();
    let bounds = |one: &DestinationPolicy| {
        (one.max_memory_bytes, one.max_stored_bytes, one.max_messages, one.overflow)
    };
    let fallback = url.take_durable_policy(policies.fallback().clone())?;
    let policies = policies.with_fallback(fallback)?;
    policies.check_offered("amqp://", Capabilities::default())?;
    if policies.iter().any(|policy| bounds(policy) != bounds(&unbounded)) {
        return Err(invalid(
            "max-messages, max-memory-size, max-stored-size and overflow do not apply to amqp://; \
             set a destination's bounds at the broker",
        ));
    }
    Ok(policies)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Options> {
        Options::of(url.parse()?, Policies::new(), None)
    }

    #[tokio::test]
    async fn a_url_lists_hosts_a_login_and_a_vhost() {
        let options = parse("amqps://us%40er:p@ss/word@one,two:1,[::1]:2/a%2Fb").unwrap();
        let hosts: Vec<_> = options.hosts.iter().map(Host::to_string).collect();
        assert_eq!(hosts, ["one:5671", "two:1", "[::1]:2"]);
        assert_eq!(options.vhost.as_deref(), Some("a/b"));
        let login = options.login.unwrap();
        assert_eq!((login.user(), &*login.password().await.unwrap()), ("us@er", "p@ss/word"));
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        let locations = [
            "u:hunter2@",
            "u:hunter2@h:x",
            "u:hunter2",
            "u:hunter2@h,",
            "u@h",
            "u:hunter2%00@h",
            "u:hunter2@h?ca-file=x",
            "u:hunter2@h?password-file=x",
            "u:hunter2@h?max-messages=1",
            "h?idle-timeout=0s",
            "[::1",
            "h:0",
        ];
        for location in locations {
            let error = parse(&format!("amqp://{location}")).err().expect(location);
            assert_eq!(error.kind(), ErrorKind::InvalidConfiguration);
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
