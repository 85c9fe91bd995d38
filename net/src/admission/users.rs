//! The file of users: a line `NAME:PASSWORD` for each, where the password can be an Argon2 hash.
//!
//! Blanks around a name or a password do not count, since nobody can see them there. A `#` starts a
//! comment line. An error gives a line's number, and never its text. Everything here blocks.

use std::collections::HashMap;
use std::io::{ErrorKind, Write};
use std::path::Path;

use jms_core::Result;

use super::passwords;
use crate::files::{NamedFile, lines};
use crate::invalid;

fn entry_on(line: &str) -> Option<(&str, &str)> {
    let entry = line.split_once(':').filter(|_| !line.starts_with('#'));
    entry.map(|(name, password)| (name.trim(), password.trim()))
}

/// Each user's password or hash. There may be none.
pub fn users_in(file: &NamedFile) -> Result<HashMap<String, String>> {
    parse(&file.read_text()?, file)
}

fn parse(text: &str, file: &NamedFile) -> Result<HashMap<String, String>> {
    let mut users = HashMap::new();
    for (number, line) in (1..).zip(lines(text)) {
        let refuse = |problem| Err(invalid(format!("{file}, line {number}: {problem}")));
        match entry_on(line) {
            _ if line.is_empty() || line.starts_with('#') => {}
            None | Some(("", _) | (_, "")) => return refuse("write NAME:PASSWORD"),
            Some((name, _)) if users.contains_key(name) => {
                return refuse("this user is on an earlier line too");
            }
            Some((_, secret)) if passwords::is_damaged_hash(secret) => {
                return refuse("the Argon2 hash is damaged; write it again with `jms user add`");
            }
            Some((name, secret)) => _ = users.insert(name.to_owned(), secret.to_owned()),
        }
    }
    Ok(users)
}

/// Gives a user this password, as a hash, or with `None` removes the user. It makes the file if need
/// be, keeps its other lines, and says whether the user was there.
pub fn set_user(file: &NamedFile, name: &str, password: Option<&str>) -> Result<bool> {
    if name.is_empty()
        || name.trim() != name
        || name.starts_with('#')
        || name.contains(|c: char| c == ':' || c.is_control())
    {
        return Err(invalid(
            "a user's name has no colon, no # at its start, and no blank at either end",
        ));
    }
    let entry = password.map(|word| passwords::hash(word).map(|hash| format!("{name}:{hash}")));
    let entry = entry.transpose()?;
    let unwritten = |error| invalid(format!("{file} cannot be written: {error}"));
    // A link stays a link.
    let path = match file.path().canonicalize() {
        Err(error) if error.kind() == ErrorKind::NotFound => std::path::absolute(file.path()),
        found => found,
    };
    let path = path.map_err(unwritten)?;
    let _one_writer = lock_beside(&path).map_err(unwritten)?;
    let text = if path.exists() { file.read_text()? } else { String::new() };
    let was_there = parse(&text, file)?.contains_key(name);
    if was_there || entry.is_some() {
        let others = lines(&text).filter(|line| entry_on(line).is_none_or(|(own, _)| own != name));
        let text: String = others.chain(entry.as_deref()).flat_map(|line| [line, "\n"]).collect();
        replace(&path, &text).map_err(unwritten)?;
    }
    Ok(was_there)
}

/// The file itself is replaced, so its directory is what is locked, where the system can.
fn lock_beside(path: &Path) -> std::io::Result<Option<std::fs::File>> {
    let directory = path.parent().filter(|_| cfg!(unix)).map(std::fs::File::open).transpose()?;
    directory.iter().try_for_each(std::fs::File::lock).map(|()| directory)
}

/// A new file is private, and one that exists keeps its owner and permissions.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    if let Ok(old) = path.metadata() {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
        }
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(path).map(drop).map_err(|error| error.error)
}
