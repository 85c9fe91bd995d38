//! What a request's HTTP headers decide, before any of its body is read.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::ConnectInfo;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::http::request::Parts;
use jms_core::{Error, ErrorKind};
use jms_net::admission::{Client, Site};

use super::Front;
use crate::soap::{Fault, SECURITY};
use crate::xml::from_base64;

pub(crate) const WRONG_PASSWORD: &str = "the user or the password is wrong";

/// Who the headers say that a request is from.
pub(crate) enum Identity {
    /// It is admitted, as this user or as none.
    Admitted(Option<String>),
    /// The server has users, and the headers name none.
    Stranger,
}

pub(crate) fn failed_authentication(reason: &str) -> Fault {
    Fault::sender(reason).with_subcode(SECURITY, "FailedAuthentication")
}

pub(crate) fn forbidden(error: Error) -> Fault {
    match error.kind() {
        ErrorKind::Security => failed_authentication(&error.to_string()).with_status(403),
        _ => Fault::from(error).try_again().with_status(503),
    }
}

/// The user and password of HTTP Basic. What cannot be decoded is given as empty, which is wrong.
pub(crate) fn basic_credentials_in(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    let bytes =
        scheme.eq_ignore_ascii_case("basic").then(|| from_base64(encoded).unwrap_or_default())?;
    // Older clients send Latin-1.
    let text = String::from_utf8(bytes)
        .unwrap_or_else(|error| error.as_bytes().iter().copied().map(char::from).collect());
    let (user, password) = text.split_once(':').unwrap_or_default();
    Some((user.to_owned(), password.to_owned()))
}

/// Our own listener labels each request, and an application's may.
pub(crate) fn client_of(request: &Parts) -> Option<Client> {
    let told = || request.extensions.get::<ConnectInfo<SocketAddr>>();
    request.extensions.get().cloned().or_else(|| Some(Client::new(told()?.0, None)))
}

impl Front {
    /// Fails if another site's page may have sent the request.
    pub(crate) fn check_site(&self, request: &Parts) -> Result<(), Fault> {
        let site = request.extensions.get::<Arc<Site>>().map_or(&self.site, |own| own);
        let text = |name| request.headers.get(name).map(|one| one.to_str().unwrap_or_default());
        let host = text(HOST).or(request.uri.authority().map(|one| one.as_str()));
        self.admission.check_site(site, host, text(ORIGIN)).map_err(forbidden)
    }

    pub(crate) async fn identify(&self, request: &Parts) -> Result<Identity, Fault> {
        if !self.admission.has_users() {
            let admitted = self.admission.admit_anonymous(client_of(request).as_ref()).await;
            return admitted.map(|()| Identity::Admitted(None)).map_err(forbidden);
        }
        match basic_credentials_in(&request.headers) {
            Some((user, password)) => {
                let account = self.admission.log_in(&user, &password).await.map_err(forbidden)?;
                let wrong = || failed_authentication(WRONG_PASSWORD).with_status(401);
                account.map(|_| Identity::Admitted(Some(user))).ok_or_else(wrong)
            }
            None => Ok(Identity::Stranger),
        }
    }
}
