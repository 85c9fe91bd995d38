//! What the head of a request says of who has sent it.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::ConnectInfo;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::HeaderMap;
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::request::Parts;
use jms_core::Result;

use crate::admission::{Admission, Client, Site};

/// What the `Authorization` header gives, if it is of this scheme.
pub fn authorization_in<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, rest) = headers.get(AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then_some(rest.trim())
}

/// The user and password of HTTP Basic. What cannot be decoded is given as empty, which is wrong.
pub fn basic_credentials_in(headers: &HeaderMap) -> Option<(String, String)> {
    // The `base64` command breaks long lines, which a shell turns into blanks.
    let encoded = authorization_in(headers, "basic")?.replace([' ', '\t', '='], "");
    let bytes = STANDARD_NO_PAD.decode(encoded).unwrap_or_default();
    // Older clients send Latin-1.
    let text = String::from_utf8(bytes)
        .unwrap_or_else(|error| error.as_bytes().iter().copied().map(char::from).collect());
    let (user, password) = text.split_once(':').unwrap_or_default();
    Some((user.to_owned(), password.to_owned()))
}

/// Our own listener labels each request, and an application's may.
pub fn client_of(request: &Parts) -> Option<Client> {
    let told = || request.extensions.get::<ConnectInfo<SocketAddr>>();
    request.extensions.get().cloned().or_else(|| Some(Client::new(told()?.0, None)))
}

/// Fails if another site's page may have sent the request. Our own listener knows more of its site
/// than `site` does.
pub fn check_site(admission: &Admission, site: &Site, request: &Parts) -> Result<()> {
    let site = request.extensions.get::<Arc<Site>>().map_or(site, |own| own);
    let text = |name| request.headers.get(name).map(|one| one.to_str().unwrap_or_default());
    let host = text(HOST).or(request.uri.authority().map(|one| one.as_str()));
    admission.check_site(site, host, text(ORIGIN))
}
