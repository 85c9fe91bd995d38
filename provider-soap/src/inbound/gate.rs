//! What a request's HTTP headers decide, before any of its body is read.

use hyper::http::request::Parts;
use jms_core::{Error, ErrorKind};
use jms_net::http::{basic_credentials_in, check_site, client_of};

use super::Front;
use crate::soap::{Fault, SECURITY};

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

impl Front {
    /// Fails if another site's page may have sent the request.
    pub(crate) fn check_site(&self, request: &Parts) -> Result<(), Fault> {
        check_site(&self.admission, &self.site, request).map_err(forbidden)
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
