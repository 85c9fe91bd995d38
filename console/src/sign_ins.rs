//! The tokens of those who have signed in.
//!
//! A token travels in a header and never in a cookie, so a browser adds it to no other page's request.

use std::collections::HashMap;
use std::time::Duration;

use futures::FutureExt;
use jms_core::Result;
use jms_core::internal::random_bytes;
use jms_net::admission::Account;
use parking_lot::Mutex;
use tokio::time::Instant;

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// One more sign-in ends that user's oldest.
const MOST_OF_ONE_USER: usize = 64;

pub(crate) fn unguessable() -> Result<String> {
    random_bytes::<16>().map(hex::encode)
}

#[derive(Default)]
pub(crate) struct SignIns(Mutex<HashMap<String, (Account, Instant)>>);

impl SignIns {
    pub(crate) fn begin(&self, account: Account) -> Result<String> {
        let (token, now, mut all) = (unguessable()?, Instant::now(), self.0.lock());
        all.retain(|_, (_, until)| *until > now);
        let own = all.iter().filter(|(_, (other, _))| other.user() == account.user());
        if own.clone().count() >= MOST_OF_ONE_USER {
            let oldest = own.min_by_key(|(_, (_, until))| *until).map(|(token, _)| token.clone());
            all.remove(&oldest.unwrap_or_default());
        }
        all.insert(token.clone(), (account, now + LIFETIME));
        Ok(token)
    }

    /// None once the token is old, or its user is removed or has another password.
    pub(crate) fn account_of(&self, token: &str) -> Option<Account> {
        let (account, until) = self.0.lock().get(token)?.clone();
        (until > Instant::now() && account.revoked().now_or_never().is_none()).then_some(account)
    }

    pub(crate) fn end(&self, token: &str) {
        self.0.lock().remove(token);
    }
}
