//! The small files that people write by hand: users, passwords, keys and certificates.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use jms_core::{Error, Result};

use crate::invalid;

const LONGEST_FILE_BYTES: usize = 16 << 20;

/// A file, and the parameter or flag that named it. Errors show both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedFile {
    setting: &'static str,
    path: PathBuf,
}

impl NamedFile {
    /// `setting` is a name such as `ca-file`.
    pub fn new(setting: &'static str, path: impl AsRef<Path>) -> Self {
        Self { setting, path: path.as_ref().to_owned() }
    }

    /// The file's bytes, as UTF-8 if it begins with a byte order mark. This blocks.
    pub fn read(&self) -> Result<Vec<u8>> {
        let bytes = File::open(&self.path).and_then(decode).map_err(|error| {
            invalid(format!("{self} cannot be read: {error}")).with_source(error)
        })?;
        if bytes.len() > LONGEST_FILE_BYTES {
            return Err(self.error("it is larger than 16 MiB; check the path"));
        }
        Ok(bytes)
    }

    /// The file's text. This blocks.
    pub fn read_text(&self) -> Result<String> {
        (String::from_utf8(self.read()?).ok().filter(|text| !text.contains('\0')))
            .ok_or_else(|| self.error("it is not text; save it as UTF-8"))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// An error about what the file holds.
    pub fn error(&self, problem: impl fmt::Display) -> Error {
        invalid(format!("{self}: {problem}"))
    }
}

impl fmt::Display for NamedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {}", self.setting, self.path.display())
    }
}

/// Bytes with no byte order mark pass unchanged.
pub(crate) fn decode(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let decoder = DecodeReaderBytesBuilder::new().build(source);
    decoder.take(LONGEST_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The lines of a text, whatever ends them, without the blanks around each.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('\r')).map(str::trim)
}
