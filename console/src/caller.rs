//! Who a request is from.

use std::fmt::Display;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use jms_core::{Admin, Connection, Result};
use jms_net::admission::Account;
use jms_net::http::{authorization_in, basic_credentials_in, client_of};

use crate::problem::{Answer, Problem};
use crate::shared::Shared;

pub(crate) const WRONG_PASSWORD: &str = "the user or the password is wrong";
/// A challenge that no browser answers with a dialog of its own.
pub(crate) const BEARER: &str = "Bearer realm=\"jms\"";
const BASIC: &str = "Basic realm=\"jms\", charset=\"UTF-8\"";

/// A client that has been admitted.
pub(crate) struct Caller {
    pub(crate) shared: Arc<Shared>,
    pub(crate) account: Account,
}

impl FromRequestParts<Arc<Shared>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        let (admission, headers) = (&shared.admission, &request.headers);
        let account = if !admission.has_users() {
            admission.admit_anonymous(client_of(request).as_ref()).await?;
            admission.account(None)
        } else if let Some(token) = authorization_in(headers, "bearer") {
            let ended = || Problem::unauthorized("the sign-in has ended; sign in again", BEARER);
            shared.sign_ins.account_of(token).ok_or_else(ended)?
        } else {
            let challenge = if headers.contains_key("x-requested-with") { BEARER } else { BASIC };
            let refusal = |description| Problem::unauthorized(description, challenge);
            let (user, password) = basic_credentials_in(headers)
                .ok_or_else(|| refusal("sign in, or give HTTP Basic credentials"))?;
            admission.log_in(&user, &password).await?.ok_or_else(|| refusal(WRONG_PASSWORD))?
        };
        Ok(Self { shared: shared.clone(), account })
    }
}

impl Caller {
    pub(crate) async fn connection(&self) -> Result<Arc<dyn Connection>> {
        self.shared.connections.of(&self.account).await
    }

    pub(crate) async fn admin(&self) -> Result<Box<dyn Admin>> {
        Ok(self.connection().await?.admin())
    }

    /// Does something that changes the store, and logs it, even if the client goes away meanwhile.
    /// The work gives its result, and the words for that in the log.
    pub(crate) async fn act<
        T: Send + 'static,
        W: Display,
        F: Future<Output = Result<(T, W)>> + Send,
    >(
        &self,
        action: String,
        work: impl FnOnce(Arc<dyn Connection>) -> F + Send + 'static,
    ) -> Result<T> {
        let (connection, account, shared) =
            (self.connection().await?, self.account.clone(), self.shared.clone());
        let acting = async move {
            let outcome = work(connection).await;
            account.audit(&action, outcome.as_ref().map(|(_, words)| words));
            shared.monitor.note_change();
            outcome.map(|(result, _)| result)
        };
        self.shared.tasks.seen_through(acting).await
    }
}
