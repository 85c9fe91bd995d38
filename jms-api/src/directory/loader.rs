//! From a path to a checked directory.

use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jms_core::internal::current_runtime;
use jms_core::{Error, ErrorKind, Result};

use super::destinations::Destinations;
use super::document::{DEFAULT_FACTORY, Document, STRICT};
use super::factories::Factory;
use super::setting::{Origin, instead_of, shown};
use super::{Contents, Directory, environment};
use crate::Registry;

const LONGEST_FILE_BYTES: u64 = 4 << 20;

/// Loads a [`Directory`] with providers of your own, or with overrides from elsewhere.
#[derive(Clone, Default)]
#[must_use]
pub struct Loader {
    registry: Registry,
    variables: Option<Vec<(OsString, OsString)>>,
    added: Vec<(String, String)>,
}

impl Loader {
    /// The providers that are compiled in, and this process's environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the providers that the file's URLs can name.
    pub fn registry(mut self, registry: Registry) -> Self {
        self.registry = registry;
        self
    }

    /// Takes the overrides from these variables, and none from this process's environment.
    pub fn environment(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        self.variables = Some(variables.collect());
        self
    }

    /// Adds a factory, in place of any that the file has under this name, as for a URL from a
    /// command line. Its relative paths start at the working directory.
    pub fn factory(mut self, name: impl Into<String>, url: impl Into<String>) -> Self {
        self.added.push((name.into(), url.into()));
        self
    }

    /// Reads and checks a file. No provider is opened, but each is asked to check its parameters.
    ///
    /// Cancel safety: it changes nothing.
    pub async fn load(self, path: impl AsRef<Path>) -> Result<Directory> {
        let runtime = current_runtime()?;
        let (path, variables) = (path.as_ref().to_owned(), self.variables);
        let file = Origin::file(&path);
        let origin = file.clone();
        let reading = runtime.spawn_blocking(move || {
            let (bytes, base) = read(&path).map_err(|error| {
                origin.refuses(format_args!("it cannot be read: {error}")).with_source(error)
            })?;
            let mut document = Document::parse(&bytes, &origin)?;
            let variables = variables.unwrap_or_else(|| std::env::vars_os().collect());
            environment::apply(variables, &mut document)?;
            Ok::<_, Error>((Destinations::of(&document.destinations)?, document, base))
        });
        let (destinations, document, base) = reading.await.map_err(|error| {
            Error::new(ErrorKind::Other, format!("reading {file} was cut short: {error}"))
        })??;

        let mut factories = Vec::new();
        for table in &document.factories {
            factories.push(Factory::of(table, Some(&base), &destinations, &self.registry).await?);
        }
        for (name, url) in self.added {
            factories.retain(|factory| factory.name != name);
            factories.push(Factory::added(name, url, &destinations, &self.registry).await?);
        }
        let names = || factories.iter().map(|factory| factory.name.as_str());
        let default_factory = document.top.get(DEFAULT_FACTORY);
        if let Some(wanted) = default_factory.filter(|one| !names().any(|name| name == one.value)) {
            let (name, remedy) = (shown(&wanted.value), instead_of(&wanted.value, names()));
            return Err(wanted
                .origin
                .refuses(format_args!("there is no factory {name}; {remedy}")));
        }
        Ok(Directory(Arc::new(Contents {
            file,
            registry: self.registry,
            default_factory: default_factory.map(|setting| setting.value.clone()),
            factories,
            destinations: Arc::new(destinations),
            is_strict: document.top.get(STRICT).map_or(Ok(false), |setting| setting.switch())?,
        })))
    }
}

/// Gives the contents, and the folder at which relative paths start.
fn read(path: &Path) -> io::Result<(Vec<u8>, PathBuf)> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LONGEST_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LONGEST_FILE_BYTES {
        return Err(io::Error::other("it is over 4 MiB, which is too large for a directory"));
    }
    // Links are not followed, since deployment tools replace what a link points to.
    let mut base = std::path::absolute(path)?;
    base.pop();
    Ok((bytes, base))
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("registry", &self.registry).finish_non_exhaustive()
    }
}
