//! Credentials: HTTP Basic, and WS-Security's UsernameToken with a plain or digested password.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use hyper::header::HeaderValue;
use parking_lot::Mutex;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};

use crate::soap::{Envelope, Fault, SECURITY};
use crate::support::hashed_id;
use crate::xml::time::Time;
use crate::xml::{NodeExt, from_base64};

/// How far a digest's time may be from ours. Its nonce is remembered for that long.
const FRESHNESS: Duration = Duration::from_secs(300);
const MOST_NONCES: usize = 1_000_000;

pub(super) struct Token {
    user: String,
    password: String,
    /// The nonce and the time, if the password is a digest.
    salt: Option<(String, String)>,
}

impl Token {
    pub(super) fn read(envelope: &Envelope<'_, '_>) -> Option<Self> {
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

pub(super) struct Guard {
    users: HashMap<String, String>,
    /// Those that have been accepted, by the time in their token.
    nonces: Mutex<BTreeSet<(Time, String)>>,
}

/// Comparing hashes takes no time that tells of the secret.
fn is_same(one: &[u8], other: &[u8]) -> bool {
    digest(&SHA256, one).as_ref() == digest(&SHA256, other).as_ref()
}

fn refusal(reason: &str) -> Fault {
    Fault::sender(reason).with_subcode(SECURITY, "FailedAuthentication")
}

const WRONG: &str = "the user or the password is wrong";

impl Guard {
    pub(super) fn new(users: &HashMap<String, String>) -> Self {
        Self { users: users.clone(), nonces: Mutex::default() }
    }

    /// Gives the user, or nothing if the server has none.
    pub(super) fn admit(
        &self,
        basic: Option<&HeaderValue>,
        token: Option<&Token>,
        now: Time,
    ) -> Result<Option<String>, Fault> {
        if self.users.is_empty() {
            return Ok(None);
        }
        match (basic.and_then(|header| self.basic(header)), token) {
            (Some(user), _) => Ok(Some(user)),
            (None, Some(token)) => self.check_token(token, now).map(|()| Some(token.user.clone())),
            (None, None) if basic.is_some() => Err(refusal(WRONG).with_status(401)),
            (None, None) => {
                Err(refusal("give HTTP Basic credentials or a UsernameToken").with_status(401))
            }
        }
    }

    fn basic(&self, header: &HeaderValue) -> Option<String> {
        let (scheme, encoded) = header.to_str().ok()?.trim().split_once(' ')?;
        let bytes = from_base64(encoded).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        // Older clients send Latin-1.
        let text = String::from_utf8(bytes)
            .unwrap_or_else(|error| error.as_bytes().iter().copied().map(char::from).collect());
        let (user, password) = text.split_once(':')?;
        is_same(self.users.get(user)?.as_bytes(), password.as_bytes()).then(|| user.to_owned())
    }

    fn check_token(&self, token: &Token, now: Time) -> Result<(), Fault> {
        let password = self.users.get(&token.user).ok_or_else(|| refusal(WRONG))?.as_bytes();
        let Some((nonce, created)) = &token.salt else {
            return if is_same(password, token.password.as_bytes()) {
                Ok(())
            } else {
                Err(refusal(WRONG))
            };
        };
        let (Ok(salt), Ok(given), Ok(time)) =
            (from_base64(nonce), from_base64(&token.password), Time::parse(created))
        else {
            return Err(refusal("a PasswordDigest is base64, and needs a Nonce and a Created"));
        };
        let expected =
            digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&salt, created.as_bytes(), password].concat());
        if !is_same(expected.as_ref(), &given) {
            return Err(refusal(WRONG));
        }
        if time.until(now).max(now.until(time)) > FRESHNESS {
            return Err(refusal(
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
            Err(refusal("the token has been used before; make a new nonce"))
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
        let token = Token::read(&Envelope::read(&document).unwrap());
        let guard =
            |password: &str| Guard::new(&[("alice".to_owned(), password.to_owned())].into());
        let admit = |guard: &Guard, time| {
            guard
                .admit(None, token.as_ref(), Time::parse(time).unwrap())
                .map_err(|fault| fault.to_string())
        };
        assert_eq!(admit(&guard("other"), "2026-03-01T08:00:00Z").unwrap_err(), WRONG);
        let guard = guard("example");
        for stale in ["2026-03-01T08:05:01Z", "2026-03-01T07:54:59Z"] {
            assert!(admit(&guard, stale).unwrap_err().contains("five minutes"));
        }
        assert_eq!(admit(&guard, "2026-03-01T08:00:00Z").unwrap().as_deref(), Some("alice"));
        assert!(admit(&guard, "2026-03-01T08:04:00Z").unwrap_err().contains("used before"));
    }
}
