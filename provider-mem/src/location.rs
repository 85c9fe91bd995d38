//! Which broker a URL names.

use std::path::{Path, PathBuf};

use jms_core::backend::ProviderUrl;
use jms_core::{Error, ErrorKind, Result};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

pub(crate) enum Location {
    Private,
    Named(String),
    Directory(PathBuf),
}

fn invalid(description: &'static str) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, description)
}

impl Location {
    pub(crate) fn of(url: &ProviderUrl) -> Result<Self> {
        if let Some(directory) = directory_of(url)? {
            return Ok(Self::Directory(directory));
        }
        match url.location().strip_prefix("//") {
            Some("") => Ok(Self::Private),
            Some(name) if !name.starts_with(['/', '.']) => Ok(Self::Named(name.to_owned())),
            _ => Err(invalid(
                "a mem URL is mem:// or mem://NAME, and keeps nothing; for a directory, write \
                 file:PATH",
            )),
        }
    }
}

fn directory(location: &str) -> Result<PathBuf> {
    let path = match location.strip_prefix("//") {
        Some(rest) => Some(rest.strip_prefix("localhost").unwrap_or(rest))
            .filter(|path| path.is_empty() || path.starts_with('/'))
            .ok_or_else(|| {
                invalid(
                    "what follows file:// is a host, which a store cannot have; write file:./PATH \
                     for a relative directory, or file:/PATH for an absolute one",
                )
            })?,
        None => location,
    };
    let bytes: Vec<u8> = percent_decode_str(path).collect();
    if bytes.is_empty() {
        return Err(invalid("the file URL names no directory; write file:PATH"));
    }
    if bytes.contains(&0) {
        return Err(invalid("the file URL's path has a zero byte; remove it"));
    }
    if path == "~" || path.starts_with("~/") {
        return Err(invalid(
            "the file URL's path begins with ~, which only a shell expands; spell it out",
        ));
    }
    path_from(bytes)
}

#[cfg(unix)]
fn path_from(bytes: Vec<u8>) -> Result<PathBuf> {
    use std::os::unix::ffi::OsStringExt;
    Ok(std::ffi::OsString::from_vec(bytes).into())
}

#[cfg(not(unix))]
fn path_from(bytes: Vec<u8>) -> Result<PathBuf> {
    let text = String::from_utf8(bytes)
        .map_err(|_| invalid("the file URL's path is not UTF-8; check its % escapes"))?;
    // file:///C:/data names C:/data.
    let has_drive = text.starts_with('/') && text.as_bytes().get(2) == Some(&b':');
    Ok(text[usize::from(has_drive)..].into())
}

/// The directory that a `file:` URL names, or `None` for a URL of another scheme.
#[doc(hidden)]
pub fn directory_of(url: &ProviderUrl) -> Result<Option<PathBuf>> {
    (url.scheme() == "file").then(|| directory(url.location())).transpose()
}

/// The `file:` URL of a directory, with whatever needs it escaped.
///
/// ```
/// assert_eq!(jms_provider_mem::file_url("data/50%?"), "file:data/50%25%3F");
/// ```
pub fn file_url(directory: impl AsRef<Path>) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'~');
    let path =
        percent_encode(directory.as_ref().as_os_str().as_encoded_bytes(), ESCAPED).to_string();
    let no_host = if path.starts_with("//") { "//" } else { "" };
    format!("file:{no_host}{path}")
}
