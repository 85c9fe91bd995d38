//! The files that a server is given: users, certificates and keys.

use std::io::Read;
use std::path::Path;

use jms_api::soap::ServerOptions;

use crate::failure::{Failure, Result};

const LONGEST_FILE_BYTES: u64 = 16 << 20;

pub(super) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(LONGEST_FILE_BYTES).read_to_end(&mut bytes));
    read.map_err(|error| Failure::bad_input(error).at(path.display()))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(Failure::bad_input("this is not text; save it as UTF-8").at(path.display())),
    }
}

/// Errors give a line's number, and never its text.
pub(super) fn with_users(mut options: ServerOptions, path: &Path) -> Result<ServerOptions> {
    let (text, mut names) =
        (read_text(path)?.replace("\r\n", "\n"), std::collections::HashSet::new());
    for (index, line) in text.split(['\n', '\r']).map(str::trim).enumerate() {
        let refuse = |problem| {
            Failure::bad_input(problem).at(format_args!("{}, line {}", path.display(), index + 1))
        };
        match line.split_once(':').map(|(name, password)| (name.trim(), password.trim())) {
            _ if line.is_empty() || line.starts_with('#') => {}
            None | Some(("", _) | (_, "")) => return Err(refuse("write NAME:PASSWORD")),
            Some((name, _)) if !names.insert(name) => {
                return Err(refuse("this user is on an earlier line too"));
            }
            Some((name, password)) => options = options.user(name, password),
        }
    }
    if names.is_empty() {
        return Err(
            Failure::bad_input("it has no user; write a line NAME:PASSWORD").at(path.display())
        );
    }
    Ok(options)
}
