//! Whom a listener lets in, whatever protocol it speaks.
//!
//! A store is private to its system user, and so is a listener until it is given users or is told
//! to admit anyone.

#[cfg_attr(not(target_os = "linux"), path = "no_owner.rs")]
mod owner;
mod site;

use std::collections::HashMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use jms_core::{Error, ErrorKind, Result};
use ring::digest::{SHA256, digest};

pub use self::site::Site;
use crate::{blocking, invalid};

/// The other end of one TCP connection. Clones share what has been found out about it.
#[derive(Clone, Debug)]
pub struct Client {
    address: SocketAddr,
    server: Option<SocketAddr>,
    is_same_user: Arc<OnceLock<bool>>,
}

impl Client {
    /// The client at `address`. Without the address that it connected to, finding its user takes a
    /// look through all the system's connections.
    pub fn new(address: SocketAddr, server: Option<SocketAddr>) -> Self {
        Self { address, server, is_same_user: Arc::default() }
    }

    /// Where it connected from.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    async fn is_same_user(&self) -> Result<bool> {
        if let Some(known) = self.is_same_user.get() {
            return Ok(*known);
        }
        let client = self.address;
        let found = match self.server {
            Some(server) => owner::is_ours(client, server),
            None => blocking(move || Ok(owner::are_all_ours(client))).await?,
        };
        let found = found.map_err(|error| {
            let description =
                format!("the server cannot find out whose connection this is: {error}");
            Error::new(ErrorKind::ResourceAllocation, description)
        })?;
        Ok(*self.is_same_user.get_or_init(|| found))
    }
}

/// The rule of one server.
pub struct Admission(Rule);

enum Rule {
    /// Connections over loopback, and of this system user if the system can tell.
    Local {
        can_tell_users: bool,
    },
    /// Names, and their passwords.
    Users(HashMap<String, String>),
    Anyone,
}

fn refusal(description: &'static str) -> Error {
    Error::new(ErrorKind::Security, description)
}

/// Whether two secrets are equal. Comparing their hashes takes no time that tells of either.
pub fn is_same_secret(one: &[u8], other: &[u8]) -> bool {
    digest(&SHA256, one).as_ref() == digest(&SHA256, other).as_ref()
}

impl Admission {
    /// Admits these users; or with none, this system user over loopback; or with `is_open`, anyone.
    pub fn new(users: HashMap<String, String>, is_open: bool) -> Result<Self> {
        // The name is not shown, since one with a colon may be `NAME:PASSWORD`.
        if (users.iter())
            .any(|(name, word)| name.is_empty() || name.contains(':') || word.is_empty())
        {
            return Err(invalid("each user needs a password, and a name without a colon"));
        }
        Ok(Self(match (users.is_empty(), is_open) {
            (true, false) => Rule::Local { can_tell_users: owner::can_tell() },
            (true, true) => Rule::Anyone,
            (false, false) => Rule::Users(users),
            (false, true) => {
                return Err(invalid("there are users and also no-auth; give one of the two"));
            }
        }))
    }

    /// Fails if a listener at this address would refuse those whom it seems to be meant for.
    pub fn check_listener(&self, address: SocketAddr) -> Result<()> {
        if address.ip().to_canonical().is_loopback() || !matches!(self.0, Rule::Local { .. }) {
            return Ok(());
        }
        Err(invalid(format!(
            "others can reach {address}, and no user is set; give users, or ask for no-auth"
        )))
    }

    /// Logs it if the server admits more than it was asked to. Call this when it starts.
    pub fn warn_if_lax(&self) {
        if matches!(self.0, Rule::Local { can_tell_users: false }) {
            tracing::warn!(
                "this system does not tell whose a connection is, so every local user can use the \
                 server; give it users to keep them out"
            );
        }
    }

    /// Whether a client must name a user and prove it.
    pub fn has_users(&self) -> bool {
        matches!(self.0, Rule::Users(_))
    }

    /// A user's password, for a protocol that proves it by a digest.
    pub fn password_of(&self, user: &str) -> Option<&str> {
        match &self.0 {
            Rule::Users(users) => users.get(user).map(String::as_str),
            Rule::Local { .. } | Rule::Anyone => None,
        }
    }

    /// Whether this is a user's password.
    pub fn accepts(&self, user: &str, password: &str) -> bool {
        self.password_of(user)
            .is_some_and(|own| is_same_secret(own.as_bytes(), password.as_bytes()))
    }

    /// Fails unless a client that names no user may come in. The error is for that client to see.
    pub async fn admit_anonymous(&self, client: Option<&Client>) -> Result<()> {
        match (&self.0, client) {
            (Rule::Anyone, _) => Ok(()),
            (Rule::Users(_), _) => Err(refusal("the server needs a user and a password")),
            (Rule::Local { .. }, None) => Err(refusal(
                "the server has no users, and is not told where requests come from; serve its router \
                 with ConnectInfo<SocketAddr>, or give it users, or ask for no-auth",
            )),
            (Rule::Local { can_tell_users }, Some(client)) => {
                if client.address.ip().to_canonical().is_loopback()
                    && (!can_tell_users || client.is_same_user().await?)
                {
                    return Ok(());
                }
                Err(refusal(
                    "the server has no users, so it admits only its own system user, over loopback; \
                     its operator can give it users, or ask for no-auth",
                ))
            }
        }
    }

    /// Fails if the `Host` or `Origin` of an HTTP request shows that another site's page sent it.
    ///
    /// A page can reach any server that its browser can, even as its own origin, by pointing its
    /// name at that server's address. It has no password, so with users any name is safe. A server
    /// that is open to the network cannot know all its names, and goes by the `Origin`, which a
    /// browser sends with whatever can change something.
    pub fn check_site(&self, site: &Site, host: Option<&str>, origin: Option<&str>) -> Result<()> {
        let is_own = self.has_users() || host.is_none_or(|host| site.is_called(host));
        let has_any_name = matches!(self.0, Rule::Anyone) && !site.is_on_loopback();
        if !is_own && !has_any_name {
            return Err(refusal(
                "the Host is not a name of this server; use its address, or have its operator give \
                 that name as the public-url",
            ));
        }
        let is_own_page = |origin: &str| {
            site.is_public_origin(origin)
                || (is_own && host.is_some_and(|host| site::is_origin_of(origin, host)))
        };
        if !origin.is_none_or(is_own_page) {
            return Err(refusal(
                "the Origin is another site's, whose pages may not use this server",
            ));
        }
        Ok(())
    }
}

impl fmt::Debug for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission").field("has_users", &self.has_users()).finish_non_exhaustive()
    }
}
