//! Checking passwords, without letting that take the machine from those who are already in.

use std::collections::HashMap;
use std::sync::Arc;

use argon2::password_hash::{PasswordHash, SaltString};
use argon2::{Algorithm, Argon2, Params, PasswordHasher, PasswordVerifier};
use jms_core::internal::random_bytes;
use jms_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::sync::Semaphore;

use crate::{blocking, invalid};

/// The logins that may wait for their check.
const MOST_WAITING: usize = 1024;

/// Whether two secrets are equal. Comparing their hashes takes no time that tells of either.
pub fn is_same_secret(one: &[u8], other: &[u8]) -> bool {
    digest(&SHA256, one).as_ref() == digest(&SHA256, other).as_ref()
}

pub(super) fn is_hash(secret: &str) -> bool {
    secret.starts_with("$argon2")
}

pub(super) fn is_damaged_hash(secret: &str) -> bool {
    let is_whole = |hash: PasswordHash<'_>| {
        hash.hash.is_some()
            && Algorithm::try_from(hash.algorithm).is_ok()
            && Params::try_from(&hash).is_ok()
    };
    is_hash(secret) && !PasswordHash::new(secret).is_ok_and(is_whole)
}

/// This blocks.
pub(super) fn hash(password: &str) -> Result<String> {
    let unhashed = |error| invalid(format!("the password cannot be hashed: {error}"));
    let salt = SaltString::encode_b64(&random_bytes::<16>()?).map_err(unhashed)?;
    Ok(Argon2::default().hash_password(password.as_bytes(), &salt).map_err(unhashed)?.to_string())
}

/// A hash costs a core and 19 MiB for some time, so one is checked at a time. A password that has
/// been right needs no more of those, so a flood of wrong ones delays only first logins.
pub(super) struct Checker {
    turn: Arc<Semaphore>,
    waiting: Semaphore,
    /// By the hash, a quick digest of it with its password.
    proven: Mutex<HashMap<String, Vec<u8>>>,
}

impl Default for Checker {
    fn default() -> Self {
        let (turn, waiting) = (Arc::new(Semaphore::new(1)), Semaphore::new(MOST_WAITING));
        Self { turn, waiting, proven: Mutex::default() }
    }
}

impl Checker {
    /// `secret` is what the file of users has.
    pub(super) async fn accepts(&self, secret: &str, password: &str) -> Result<bool> {
        if !is_hash(secret) {
            return Ok(is_same_secret(secret.as_bytes(), password.as_bytes()));
        }
        let proof = digest(&SHA256, [secret, password].concat().as_bytes()).as_ref().to_vec();
        let is_proven = || self.proven.lock().get(secret) == Some(&proof);
        if is_proven() {
            return Ok(true);
        }
        let busy = || {
            let description = "too many logins wait for their check; try again";
            Error::new(ErrorKind::ResourceAllocation, description)
        };
        let _place = self.waiting.try_acquire().map_err(|_| busy())?;
        let turn = self.turn.clone().acquire_owned().await.map_err(|_| busy())?;
        if is_proven() {
            return Ok(true);
        }
        let (hash, password) = (secret.to_owned(), password.to_owned());
        let (is_right, _turn) = blocking(move || {
            let verify = |hash| Argon2::default().verify_password(password.as_bytes(), &hash);
            Ok((PasswordHash::new(&hash).and_then(verify).is_ok(), turn))
        })
        .await?;
        self.proven.lock().extend(is_right.then(|| (secret.to_owned(), proof.clone())));
        Ok(is_right)
    }

    pub(super) fn forget_all_but(&self, users: &HashMap<String, String>) {
        let secrets: std::collections::HashSet<_> = users.values().collect();
        self.proven.lock().retain(|hash, _| secrets.contains(hash));
    }
}
