//! Credentials inside the envelope: WS-Security's UsernameToken with a plain or digested password.

use std::collections::BTreeSet;
use std::time::Duration;

use jms_net::admission::{Admission, is_same_secret};
use parking_lot::Mutex;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use crate::inbound::{WRONG_PASSWORD, failed_authentication, forbidden};
use crate::soap::{Envelope, Fault, SECURITY};
use crate::support::hashed_id;
use crate::xml::time::Time;
use crate::xml::{NodeExt, from_base64};

/// How far a digest's time may be from ours. Its nonce is remembered for that long.
const FRESHNESS: Duration = Duration::from_secs(300);
const MOST_NONCES: usize = 1_000_000;

struct Token {
    user: String,
    password: String,
    /// The nonce and the time, if the password is a digest.
    salt: Option<(String, String)>,
}

impl Token {
    fn read(envelope: &Envelope<'_, '_>) -> Option<Self> {
        let token = envelope.header(SECURITY, "Security")?.child("UsernameToken")?;
        let (password, text) = (token.child("Password")?, |name| {
            token.child(name).map(NodeExt::token).unwrap_or_default()
        });
        let kind =
            password.attributes().find(|one| one.name() == "Type").map_or("", |one| one.value());
        let salt =
            kind.trim().ends_with("PasswordDigest").then(|| (text("Nonce"), text("Created")));
        Some(Self { user: text("Username"), password: password.content().into_owned(), salt })
    }
}

#[derive(Default)]
pub(super) struct Tokens {
    /// Those that have been accepted, by the time in their token.
    nonces: Mutex<BTreeSet<(Time, String)>>,
}

impl Tokens {
    /// Gives the user whom the envelope's token proves.
    pub(super) fn user_of(
        &self,
        envelope: &Envelope<'_, '_>,
        admission: &Admission,
        now: Time,
    ) -> impl Future<Output = Result<String, Fault>> + Send + use<> {
        let token = Token::read(envelope).ok_or_else(|| {
            failed_authentication("give HTTP Basic credentials or a UsernameToken").with_status(401)
        });
        let (wrong, admission) = (|| failed_authentication(WRONG_PASSWORD), admission.clone());
        let token = token.and_then(|token| match &token.salt {
            Some(salt) => {
                let password = admission.password_of(&token.user).ok_or_else(wrong)?;
                self.check_digest(&token, salt, password.as_bytes(), now).map(|()| token)
            }
            None => Ok(token),
        });
        async move {
            let Token { user, password, salt } = token?;
            if salt.is_none() {
                admission.log_in(&user, &password).await.map_err(forbidden)?.ok_or_else(wrong)?;
            }
            Ok(user)
        }
    }

    fn check_digest(
        &self,
        token: &Token,
        (nonce, created): &(String, String),
        password: &[u8],
        now: Time,
    ) -> Result<(), Fault> {
        let (Ok(salt), Ok(given), Ok(time)) =
            (from_base64(nonce), from_base64(&token.password), Time::parse(created))
        else {
            return Err(failed_authentication(
                "a PasswordDigest is base64, and needs a Nonce and a Created",
            ));
        };
        let expected =
            digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&salt, created.as_bytes(), password].concat());
        if !is_same_secret(expected.as_ref(), &given) {
            return Err(failed_authentication(WRONG_PASSWORD));
        }
        if time.until(now).max(now.until(time)) > FRESHNESS {
            return Err(failed_authentication(
                "the token's Created is more than five minutes from the server's clock",
            ));
        }
        let mut nonces = self.nonces.lock();
        while nonces.first().is_some_and(|(time, _)| time.until(now) > FRESHNESS) {
            nonces.pop_first();
        }
        if nonces.len() >= MOST_NONCES {
            return Err(Fault::receiver(
                "too many digests came within five minutes; use HTTP Basic",
            ));
        }
        // By the digest, which is the same however the nonce is spelt.
        let is_new = nonces.insert((time, hashed_id(&[&format!("{given:?}")])));
        if is_new {
            Ok(())
        } else {
            Err(failed_authentication("the token has been used before; make a new nonce"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::xml::{self, Bounds};

    #[test]
    fn a_real_clients_digest_is_accepted_once_and_only_while_fresh() {
        let text = include_str!("../../tests/samples/16-onvif-create-pullpoint-digest.xml");
        let document = xml::parse(text, Bounds::default()).unwrap();
        let (envelope, tokens) = (Envelope::read(&document).unwrap(), Tokens::default());
        let admit = |password: &str, time| {
            let admission = Admission::new([("alice".into(), password.into())].into(), false);
            let proving =
                tokens.user_of(&envelope, &admission.unwrap(), Time::parse(time).unwrap());
            futures::FutureExt::now_or_never(proving).unwrap().map_err(|fault| fault.to_string())
        };
        assert_eq!(admit("other", "2026-03-01T08:00:00Z").unwrap_err(), WRONG_PASSWORD);
        for stale in ["2026-03-01T08:05:01Z", "2026-03-01T07:54:59Z"] {
            assert!(admit("example", stale).unwrap_err().contains("five minutes"));
        }
        assert_eq!(admit("example", "2026-03-01T08:00:00Z").unwrap(), "alice");
        assert!(admit("example", "2026-03-01T08:04:00Z").unwrap_err().contains("used before"));
    }
}
