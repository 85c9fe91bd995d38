//! The user and password of a URL, and the file of a password.
//!
//! Blanks around a password in a file do not count, since nobody can see them there.

use std::fmt;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use jms_core::Result;
use percent_encoding::percent_decode_str;

use crate::files::{NamedFile, lines};
use crate::{blocking, invalid};

/// Gives the password for each connection.
pub type PasswordCallback =
    Arc<dyn Fn() -> Pin<Box<dyn Future<Output = Result<String>> + Send>> + Send + Sync>;

/// Splits `USER:PASSWORD@REST` at the last `@`, since people leave one in a password unescaped.
pub fn split(text: &str) -> (Option<&str>, &str) {
    text.rsplit_once('@').map_or((None, text), |(credentials, rest)| (Some(credentials), rest))
}

/// A user, and where the password comes from.
#[derive(Clone)]
pub struct Login {
    user: String,
    password: Password,
}

#[derive(Clone)]
enum Password {
    Given(String),
    File(NamedFile),
    Callback(PasswordCallback),
}

impl Login {
    /// The login of a URL whose `credentials` are `USER` or `USER:PASSWORD`, percent-encoded. A user
    /// alone takes the password from the `password-file`, or else from the callback.
    pub fn of(
        credentials: Option<&str>,
        file: Option<PathBuf>,
        callback: Option<PasswordCallback>,
    ) -> Result<Option<Self>> {
        let parts = credentials.map(|both| {
            both.split_once(':').map_or((both, None), |(user, password)| (user, Some(password)))
        });
        let (user, password) = match (parts, file, callback) {
            (None, None, _) => return Ok(None),
            (Some((user, Some(password))), None, _) => (user, Password::Given(decoded(password)?)),
            (Some((user, None)), Some(path), _) => {
                (user, Password::File(NamedFile::new("password-file", path)))
            }
            (Some((user, None)), None, Some(callback)) => (user, Password::Callback(callback)),
            (Some((_, None)), None, None) => {
                return Err(invalid(
                    "the URL names a user and no password; add one, or password-file=PATH",
                ));
            }
            (_, Some(_), _) => {
                return Err(invalid("password-file needs USER@HOST in the URL, with no password"));
            }
        };
        Ok(Some(Self { user: decoded(user)?, password }))
    }

    /// The user's name.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The password as it is now. Ask for each connection, so that it can change.
    pub async fn password(&self) -> Result<String> {
        match &self.password {
            Password::Given(password) => Ok(password.clone()),
            Password::Callback(callback) => callback().await,
            Password::File(file) => {
                let file = file.clone();
                // The file may be in the middle of being replaced.
                blocking(move || password_in(&file).map_err(|error| error.with_retryable(true)))
                    .await
            }
        }
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("user", &self.user).finish_non_exhaustive()
    }
}

/// A user or a password without its percent-encoding.
pub fn decoded(text: &str) -> Result<String> {
    let text = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    text.map(Into::into).ok_or_else(|| {
        invalid("the URL's user or password is not percent-encoded UTF-8; write a % as %25")
    })
}

fn password_in(file: &NamedFile) -> Result<String> {
    (lines(&file.read_text()?).find(|line| !line.is_empty()).map(str::to_owned))
        .ok_or_else(|| file.error("it is empty; write the password on its first line"))
}
