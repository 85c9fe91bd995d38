//! Provider URLs: a scheme, a location and parameters.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::error::quoted;
use crate::{ConnectionOptions, Error, ErrorKind, Result};

/// A URL whose parameters are taken one by one, so that any left over can be refused.
///
/// The location is left to the provider, because `file:./data` and a list of hosts are not what a
/// general URL parser expects. Errors never show the location, which may hold a password.
#[derive(Clone)]
pub struct ProviderUrl {
    scheme: String,
    location: String,
    parameters: Vec<(String, String)>,
    known: Vec<&'static str>,
}

fn invalid(description: String) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, description)
}

impl FromStr for ProviderUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((scheme, rest)) = text.split_once(':').filter(|(scheme, _)| is_scheme(scheme))
        else {
            return Err(invalid(
                "the URL does not begin with a scheme; write file:PATH for a directory, or mem:// \
                 to keep nothing"
                    .into(),
            ));
        };
        if rest.contains(char::is_control) {
            return Err(invalid("the URL has a control character; remove it".into()));
        }
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut parameters: Vec<(String, String)> = Vec::new();
        for (index, pair) in query.split('&').filter(|pair| !pair.is_empty()).enumerate() {
            let (name, value) =
                pair.split_once('=').filter(|(name, _)| !name.contains('@')).ok_or_else(|| {
                    invalid(format!(
                        "parameter {} of the URL is not NAME=VALUE; a `?` or `&` that is part of a \
                     path or a value is written %3F or %26",
                        index + 1
                    ))
                })?;
            let shown = quoted(name);
            let value = percent_decode_str(value).decode_utf8().map_err(|_| {
                invalid(format!("the URL parameter {shown} is not UTF-8; check its % escapes"))
            })?;
            if parameters.iter().any(|(earlier, _)| earlier == name) {
                return Err(invalid(format!("the URL has the parameter {shown} twice; keep one")));
            }
            parameters.push((name.to_owned(), value.into_owned()));
        }
        let (scheme, location) = (scheme.to_ascii_lowercase(), location.to_owned());
        Ok(Self { scheme, location, parameters, known: Vec::new() })
    }
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.'))
}

impl ProviderUrl {
    /// The scheme, in lower case.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// Everything between the scheme's colon and the `?`, with its escapes.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// Takes a parameter, and reads it with `parse`. An error shows the value, so read a secret
    /// with a function that cannot fail.
    pub fn take_with<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        self.known.push(name);
        let Some(at) = self.parameters.iter().position(|(given, _)| given == name) else {
            return Ok(None);
        };
        let (_, value) = self.parameters.remove(at);
        parse(&value).map(Some).map_err(|problem| {
            invalid(format!("the URL parameter {name} cannot be {}: {problem}", quoted(&value)))
        })
    }

    /// Takes a parameter of any type that parses from text.
    pub fn take<T: FromStr<Err: Display>>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.take_with(name, str::parse)
    }

    /// Takes a whole number.
    pub fn take_count<T: FromStr>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.take_with(name, |text| text.parse().map_err(|_| "expected a whole number"))
    }

    /// Takes a duration, such as `500ms`, `2s` or `5m`.
    pub fn take_duration(&mut self, name: &'static str) -> Result<Option<Duration>> {
        self.take_with(name, |text| {
            humantime::parse_duration(text).map_err(|_| "expected a duration such as 500ms or 2s")
        })
    }

    /// Takes a number of bytes, such as `4096`, `64KiB` or `2GB`.
    pub fn take_size<T: TryFrom<u64>>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.take_with(name, |text| {
            let size = text.parse::<bytesize::ByteSize>().ok();
            size.and_then(|size| size.as_u64().try_into().ok())
                .ok_or("expected a size such as 4096 or 64MiB")
        })
    }

    /// Fails if a parameter has not been taken, and lists those that could have been.
    pub fn finish(&self) -> Result<()> {
        let Some((name, _)) = self.parameters.first() else { return Ok(()) };
        let mut known = self.known.clone();
        known.sort_unstable();
        Err(invalid(format!(
            "{}: URLs have no parameter {}; they take {}",
            self.scheme,
            quoted(name),
            known.join(", ")
        )))
    }

    /// Checks and drops the parameters that every provider has, for opening a backend without
    /// [`open_factory`](super::open_factory).
    pub fn skip_connection_options(&mut self) -> Result<()> {
        self.take_connection_options(&ConnectionOptions::new()).map(drop)
    }

    /// Takes the parameters that every provider has. They win over `given`, as the URL is what an
    /// operator can change.
    pub(crate) fn take_connection_options(
        &mut self,
        given: &ConnectionOptions,
    ) -> Result<ConnectionOptions> {
        let mut limits = given.limits.clone().unwrap_or_default();
        for (name, limit) in [
            ("max-message-size", &mut limits.max_message_bytes),
            ("max-name-size", &mut limits.max_name_bytes),
            ("max-selector-size", &mut limits.max_selector_bytes),
            ("max-transaction-size", &mut limits.max_transaction_bytes),
            ("max-unacknowledged-size", &mut limits.max_unacknowledged_bytes),
            ("send-window", &mut limits.send_window_bytes),
        ] {
            *limit = self.take_size(name)?.unwrap_or(*limit);
        }
        for (name, limit) in [
            ("max-properties", &mut limits.max_properties),
            ("max-selector-depth", &mut limits.max_selector_depth),
            ("max-unacknowledged", &mut limits.max_unacknowledged),
        ] {
            *limit = self.take_count(name)?.unwrap_or(*limit);
        }
        limits.validate()?;
        let from_url = ConnectionOptions {
            client_id: self.take("client-id")?,
            app_id: self.take("app-id")?,
            user_id: self.take("user-id")?,
            transaction_ids: self.take("transaction-ids")?,
            receive_timestamps: self.take("receive-timestamps")?,
            limits: Some(limits),
        };
        from_url.over(given)
    }
}

impl fmt::Debug for ProviderUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProviderUrl").field("scheme", &self.scheme).finish_non_exhaustive()
    }
}
