//! The names that an HTTP server goes by.

use std::net::{IpAddr, SocketAddr};

use http::Uri;
use http::uri::Authority;

/// What a server knows of how it is reached.
#[derive(Clone, Debug, Default)]
pub struct Site {
    public_url: Option<Uri>,
    listener: Option<SocketAddr>,
    bound_as: Option<Authority>,
}

/// A name with a final dot is the same name.
fn name_in(authority: &Authority) -> String {
    authority.host().trim_end_matches('.').to_ascii_lowercase()
}

fn port_in(authority: &Authority, url: &Uri) -> u16 {
    authority.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 })
}

/// Whether the pages of `origin` come from `host`.
pub(super) fn is_origin_of(origin: &str, host: &str) -> bool {
    let (Ok(origin), Ok(host)) = (origin.parse::<Uri>(), host.parse::<Authority>()) else {
        return false;
    };
    let place = |authority| (name_in(authority), port_in(authority, &origin));
    origin.scheme().is_some() && origin.authority().map(place) == Some(place(&host))
}

impl Site {
    /// A server that others may know by this URL, such as a proxy's.
    pub fn new(public_url: Option<&str>) -> Self {
        Self { public_url: public_url.and_then(|url| url.parse().ok()), ..Self::default() }
    }

    /// Adds the listener's address, and the `HOST:PORT` that it was bound by.
    #[must_use]
    pub fn listening(self, address: SocketAddr, bound_as: Option<&str>) -> Self {
        let bound_as = bound_as.and_then(|text| text.parse().ok());
        Self { listener: Some(address), bound_as, ..self }
    }

    pub(super) fn is_on_loopback(&self) -> bool {
        self.listener.is_some_and(|address| address.ip().to_canonical().is_loopback())
    }

    /// Nobody else can point an IP address or `localhost` here. The port may be a tunnel's.
    pub(super) fn is_called(&self, host: &str) -> bool {
        let Ok(name) = host.parse().map(|authority| name_in(&authority)) else { return false };
        let given = [self.public_url.as_ref().and_then(Uri::authority), self.bound_as.as_ref()];
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name.rsplit('.').next() == Some("localhost")
            || given.into_iter().flatten().any(|own| name_in(own) == name)
    }

    pub(super) fn is_public_origin(&self, origin: &str) -> bool {
        self.public_url.as_ref().is_some_and(|url| {
            origin.split_once(':').map(|(scheme, _)| scheme) == url.scheme_str()
                && url.authority().is_some_and(|own| is_origin_of(origin, own.as_str()))
        })
    }
}
