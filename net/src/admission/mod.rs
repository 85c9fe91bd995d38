//! Whom a listener lets in, whatever protocol it speaks.
//!
//! A store is private to its system user, and so is a listener until it is given users or is told
//! to admit anyone.

mod account;
mod audit;
mod client;
mod own_records;
#[cfg_attr(not(target_os = "linux"), path = "no_owner.rs")]
mod owner;
mod passwords;
mod permissions;
mod site;
mod users;

use std::collections::HashMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use jms_core::{Destination, Error, ErrorKind, Result};
use tokio::sync::watch;

pub use self::account::Account;
pub use self::audit::AUDIT_TARGET;
pub use self::client::Client;
pub use self::own_records::SERVERS_RECORDS;
pub use self::passwords::is_same_secret;
pub use self::permissions::Right;
use self::permissions::{Grants, permissions_in};
pub use self::site::Site;
pub use self::users::{set_user, users_in};
use crate::files::NamedFile;
use crate::{blocking, invalid};

/// Whom a server lets in, and what each may do. Clones are the same, so give one to each of a
/// program's listeners.
///
/// The default admits only this system user, over loopback.
#[derive(Clone)]
pub struct Admission(Arc<Shared>);

struct Shared {
    rule: Rule,
    rules: watch::Sender<Arc<Rules>>,
    files: Option<Files>,
    checker: passwords::Checker,
}

#[derive(Clone, Copy)]
enum Rule {
    /// Connections over loopback, and of this system user if the system can tell.
    Local {
        can_tell_users: bool,
    },
    Users,
    Anyone,
}

#[derive(Default)]
struct Rules {
    /// Names, and their passwords or hashes.
    users: HashMap<String, String>,
    permissions: Option<HashMap<String, Grants>>,
}

#[derive(Clone)]
struct Files {
    users: NamedFile,
    permissions: Option<NamedFile>,
}

impl Files {
    async fn read(&self) -> Result<Rules> {
        let Self { users, permissions } = self.clone();
        blocking(move || {
            let users = users_in(&users)?;
            Ok(Rules { users, permissions: permissions.as_ref().map(permissions_in).transpose()? })
        })
        .await
    }
}

fn refusal(description: &'static str) -> Error {
    Error::new(ErrorKind::Security, description)
}

impl Default for Admission {
    fn default() -> Self {
        Self::of(Rule::Local { can_tell_users: owner::can_tell() }, Rules::default(), None)
    }
}

impl Admission {
    fn of(rule: Rule, rules: Rules, files: Option<Files>) -> Self {
        let (rules, checker) = (watch::Sender::new(Arc::new(rules)), Default::default());
        Self(Arc::new(Shared { rule, rules, files, checker }))
    }

    /// Admits anyone who can connect, to everything.
    pub fn anyone() -> Self {
        Self::of(Rule::Anyone, Rules::default(), None)
    }

    /// Admits the users of a file that has a line `NAME:PASSWORD` for each, where the password can be
    /// an Argon2 hash. With a TOML file of `permissions`, each may do only what that grants.
    ///
    /// It fails with `InvalidConfiguration`, and names the file and the line.
    pub async fn from_files(users: impl AsRef<Path>, permissions: Option<&Path>) -> Result<Self> {
        let files = Files {
            users: NamedFile::new("users file", users),
            permissions: permissions.map(|path| NamedFile::new("permissions file", path)),
        };
        let rules = files.read().await?;
        if rules.users.is_empty() {
            return Err(files.users.error("it has no user; write a line NAME:PASSWORD"));
        }
        Ok(Self::of(Rule::Users, rules, Some(files)))
    }

    /// Reads the files again. A connection is ended if its user is gone, has another password, or may
    /// no longer receive what it does. If either file is wrong, this fails and changes nothing.
    pub async fn reload(&self) -> Result<()> {
        let Some(files) = &self.0.files else { return Ok(()) };
        let rules = files.read().await?;
        self.0.checker.forget_all_but(&rules.users);
        self.0.rules.send_replace(Arc::new(rules));
        Ok(())
    }

    fn rules(&self) -> Arc<Rules> {
        self.0.rules.borrow().clone()
    }
}

#[doc(hidden)]
impl Admission {
    /// Admits these users; or with none, this system user over loopback; or with `is_open`, anyone.
    pub fn new(users: HashMap<String, String>, is_open: bool) -> Result<Self> {
        // The name is not shown, since one with a colon may be `NAME:PASSWORD`.
        if (users.iter())
            .any(|(name, word)| name.is_empty() || name.contains(':') || word.is_empty())
        {
            return Err(invalid("each user needs a password, and a name without a colon"));
        }
        match (users.is_empty(), is_open) {
            (true, false) => Ok(Self::default()),
            (true, true) => Ok(Self::anyone()),
            (false, false) => Ok(Self::of(Rule::Users, Rules { users, permissions: None }, None)),
            (false, true) => Err(invalid("there are users and also no-auth; give one of the two")),
        }
    }

    /// Fails if a listener at this address would refuse those whom it seems to be meant for.
    pub fn check_listener(&self, address: SocketAddr) -> Result<()> {
        if address.ip().to_canonical().is_loopback() || !matches!(self.0.rule, Rule::Local { .. }) {
            return Ok(());
        }
        Err(invalid(format!(
            "others can reach {address}, and no user is set; give users, or ask for no-auth"
        )))
    }

    /// Logs it if the server admits more than it was asked to. Call this when it starts.
    pub fn warn_if_lax(&self) {
        if matches!(self.0.rule, Rule::Local { can_tell_users: false }) {
            tracing::warn!(
                "this system does not tell whose a connection is, so every local user can use the \
                 server; give it users to keep them out"
            );
        }
    }

    /// Whether a client must name a user and prove it.
    pub fn has_users(&self) -> bool {
        matches!(self.0.rule, Rule::Users)
    }

    /// Whether users may do only what is granted.
    pub fn has_permissions(&self) -> bool {
        self.0.rules.borrow().permissions.is_some()
    }

    /// A user's password, for a protocol that proves it by a digest. A hash does not tell it.
    pub fn password_of(&self, user: &str) -> Option<String> {
        self.rules().users.get(user).filter(|secret| !passwords::is_hash(secret)).cloned()
    }

    /// The account of a user whose password this is. It fails with `ResourceAllocation` while too many
    /// others wait for that.
    pub async fn log_in(&self, user: &str, password: &str) -> Result<Option<Account>> {
        let Some(secret) = self.rules().users.get(user).cloned() else { return Ok(None) };
        let is_right = self.0.checker.accepts(&secret, password).await?;
        Ok(is_right.then(|| Account::new(self.clone(), Some((user.to_owned(), secret)))))
    }

    /// The account of a client that has been admitted, as this user or as none.
    pub fn account(&self, user: Option<&str>) -> Account {
        let secret = |name| self.rules().users.get(name).cloned().unwrap_or_default();
        Account::new(self.clone(), user.map(|name| (name.to_owned(), secret(name))))
    }

    /// Fails with `Security` unless the user has this right now.
    pub fn permit(
        &self,
        user: Option<&str>,
        right: Right,
        destination: &Destination,
    ) -> Result<()> {
        let (rules, name) = (self.0.rules.borrow(), user.unwrap_or_default());
        let Some(all) = &rules.permissions else { return Ok(()) };
        if rules.users.contains_key(name)
            && all.get(name).is_some_and(|own| own.allow(right, destination))
        {
            return Ok(());
        }
        let description =
            format!("the user {name:?} may not {right} {destination}; ask for that permission");
        Err(Error::new(ErrorKind::Security, description))
    }

    /// Waits until the user has this right. It is cancel safe.
    pub async fn until_permitted(&self, user: &str, right: Right, destination: &Destination) {
        let mut rules = self.0.rules.subscribe();
        while self.permit(Some(user), right, destination).is_err() {
            _ = rules.changed().await;
        }
    }

    /// Fails unless a client that names no user may come in. The error is for that client to see.
    pub async fn admit_anonymous(&self, client: Option<&Client>) -> Result<()> {
        match (self.0.rule, client) {
            (Rule::Anyone, _) => Ok(()),
            (Rule::Users, _) => Err(refusal("the server needs a user and a password")),
            (Rule::Local { .. }, None) => Err(refusal(
                "the server has no users, and is not told where requests come from; serve its router \
                 with ConnectInfo<SocketAddr>, or give it users, or ask for no-auth",
            )),
            (Rule::Local { can_tell_users }, Some(client)) => {
                if client.address().ip().to_canonical().is_loopback()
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
        let has_any_name = matches!(self.0.rule, Rule::Anyone) && !site.is_on_loopback();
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
