//! Settings as a URL's parameters. Whoever reads such a URL checks them, so that the file and the
//! URL cannot differ in their keys or their values.

use std::path::Path;

use jms_core::backend::{Provider, ProviderUrl, UnknownParameter, open_factory};
use jms_core::{ConnectionOptions, DestinationPolicy, Error, ErrorKind, Policies, Result};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::setting::{Origin, Setting};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'&').add(b'=').add(b'@');
/// No provider has this parameter. One that is given it checks the others, refuses this one with a
/// list of those that it knows, and opens nothing.
const UNKNOWN: &str = "*=";

pub(super) fn escaped(bytes: &[u8]) -> String {
    percent_encode(bytes, ESCAPED).to_string()
}

pub(super) fn escaped_path(path: &Path) -> String {
    escaped(path.as_os_str().as_encoded_bytes())
}

pub(super) fn pair(key: &str, value: &str) -> String {
    format!("{}={}", escaped(key.as_bytes()), escaped(value.as_bytes()))
}

fn keys_listed_by(refusal: &Error) -> Option<Vec<String>> {
    Some(UnknownParameter::of(refusal)?.known().iter().map(ToString::to_string).collect())
}

/// Has a provider check the values in `url`. Gives the keys that it takes, if it says.
pub(super) async fn check(provider: &dyn Provider, url: &str) -> Result<Option<Vec<String>>> {
    let joint = if url.contains('?') { '&' } else { '?' };
    let url = format!("{url}{joint}{UNKNOWN}").parse()?;
    match open_factory(provider, url, &ConnectionOptions::new(), Policies::new()).await {
        Err(error) if error.kind() != ErrorKind::InvalidConfiguration => Ok(None),
        Err(error) => keys_listed_by(&error).map(Some).ok_or(error),
        Ok(factory) => factory.close().await.map(|()| None),
    }
}

pub(super) fn policy_keys() -> Result<Vec<String>> {
    let mut url: ProviderUrl = format!("policy:?{UNKNOWN}").parse()?;
    _ = url.take_durable_policy(DestinationPolicy::new())?;
    Ok(url.finish().err().as_ref().and_then(keys_listed_by).unwrap_or_default())
}

/// `base`, with those of the settings that belong to a policy.
pub(super) fn policy_of(
    base: DestinationPolicy,
    settings: &[Setting],
) -> Result<DestinationPolicy> {
    let over = |base: DestinationPolicy, settings: &[Setting]| {
        let pairs: Vec<_> = settings.iter().map(|one| pair(&one.key, &one.value)).collect();
        format!("policy:?{}", pairs.join("&")).parse::<ProviderUrl>()?.take_durable_policy(base)
    };
    for setting in settings {
        _ = over(DestinationPolicy::new(), std::slice::from_ref(setting))
            .map_err(|error| reworded(&setting.origin, &error))?;
    }
    over(base, settings)
}

/// A provider's complaint about a URL, as one about a line of the file.
pub(super) fn reworded(origin: &Origin, error: &Error) -> Error {
    let text = error.to_string();
    origin.refuses(text.strip_prefix("the URL parameter ").unwrap_or(&text))
}
