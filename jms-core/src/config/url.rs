//! Provider URLs: a scheme, a location and parameters.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::error::quoted;
use crate::{Error, ErrorKind, Result};

/// A URL whose parameters are taken one by one, so that any left over can be refused.
///
/// The location is left to the provider, because `file:./data` and a list of hosts are not what a
/// general URL parser expects. Errors never show the location, which may hold a password. All
/// are of the kind `InvalidConfiguration`.
///
/// ```
/// use std::time::Duration;
/// use jms_core::backend::ProviderUrl;
///
/// let mut url: ProviderUrl = "mine://broker?heartbeat=2s&colour=red".parse()?;
/// assert_eq!((url.scheme(), url.location()), ("mine", "//broker"));
/// assert_eq!(url.take_duration("heartbeat")?, Some(Duration::from_secs(2)));
/// assert!(url.finish().is_err(), "nothing has taken `colour`");
/// # Ok::<(), jms_core::Error>(())
/// ```
#[derive(Clone)]
pub struct ProviderUrl {
    scheme: String,
    location: String,
    parameters: Vec<(String, String)>,
    known: Vec<&'static str>,
    is_read_only: bool,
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
        Ok(Self { scheme, location, parameters, known: Vec::new(), is_read_only: false })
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

    /// Whether the caller only looks. The provider should then create and change nothing, and keep
    /// nobody else from what it opens. It will be given no command that changes anything.
    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// As if the URL had `read-only=true`.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    pub(crate) fn take_read_only(&mut self) -> Result<bool> {
        self.is_read_only |= self.take("read-only")?.unwrap_or(false);
        Ok(self.is_read_only)
    }

    pub(super) fn parameters_left(&self) -> usize {
        self.parameters.len()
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

    /// Fails if a parameter has not been taken, and lists those that could have been. The error's
    /// source is an [`UnknownParameter`], so return it as it is.
    pub fn finish(&self) -> Result<()> {
        let Some((name, _)) = self.parameters.first() else { return Ok(()) };
        let may_be_a_password = self.location.starts_with("//")
            && self.location.contains(':')
            && self.parameters.iter().any(|(_, value)| value.contains('@'));
        if may_be_a_password {
            return Err(invalid(
                "the URL has an unknown parameter with an `@` in it; a `?` that is part of a password \
                 is written %3F"
                    .into(),
            ));
        }
        let mut known = self.known.clone();
        known.sort_unstable();
        known.dedup();
        let unknown = UnknownParameter { scheme: self.scheme.clone(), name: name.clone(), known };
        Err(invalid(unknown.to_string()).with_source(unknown))
    }
}

/// Why [`ProviderUrl::finish`] failed.
#[derive(Clone, Debug)]
pub struct UnknownParameter {
    scheme: String,
    name: String,
    known: Vec<&'static str>,
}

impl UnknownParameter {
    /// The one among an error's sources, if there is one.
    pub fn of(error: &Error) -> Option<&Self> {
        let first: &(dyn std::error::Error + 'static) = error;
        std::iter::successors(Some(first), |cause| cause.source())
            .find_map(|one| one.downcast_ref())
    }

    /// The parameter that nothing took.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The parameters that the provider takes, sorted.
    pub fn known(&self) -> &[&str] {
        &self.known
    }
}

impl Display for UnknownParameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: URLs have no parameter {}; ", self.scheme, quoted(&self.name))?;
        let letters = |name: &str| name.replace(['-', '_', '.'], "").to_lowercase();
        match self.known.iter().find(|known| letters(known) == letters(&self.name)) {
            Some(meant) => write!(f, "write {meant}"),
            None if self.known.is_empty() => f.write_str("remove it"),
            None => write!(f, "they take {}", self.known.join(", ")),
        }
    }
}

impl std::error::Error for UnknownParameter {}

impl fmt::Debug for ProviderUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProviderUrl").field("scheme", &self.scheme).finish_non_exhaustive()
    }
}
