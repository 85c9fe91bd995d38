//! Passwords and trusted certificates. Nothing is installed for the whole process.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::BoxFuture;
use jms_core::{Error, ErrorKind, Result};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::runtime::Handle;

use crate::options::invalid;

const LONGEST_FILE: u64 = 1 << 20;

pub(crate) type PasswordCallback =
    Arc<dyn Fn() -> BoxFuture<'static, Result<String>> + Send + Sync>;

pub(crate) enum Password {
    Given(String),
    File(PathBuf),
    Callback(PasswordCallback),
}

impl Password {
    /// It is read for each connection, so that it can change.
    pub(crate) async fn read(&self) -> Result<String> {
        match self {
            Self::Given(password) => Ok(password.clone()),
            Self::Callback(callback) => callback().await,
            Self::File(path) => {
                let path = path.clone();
                let text = blocking(move || read_text("password-file", &path)).await?;
                Ok(text.lines().next().unwrap_or_default().to_owned())
            }
        }
    }
}

pub(crate) fn runtime() -> Result<Handle> {
    Handle::try_current().map_err(|_| {
        Error::new(ErrorKind::IllegalState, "amqp: needs a Tokio runtime; call it inside one")
    })
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let ended = runtime()?.spawn_blocking(work).await;
    ended.map_err(|_| Error::new(ErrorKind::IllegalState, "the runtime has shut down"))?
}

fn read_text(parameter: &str, path: &Path) -> Result<String> {
    let (mut text, shown) = (String::new(), path.display());
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(LONGEST_FILE).read_to_string(&mut text));
    // It may be in the middle of being replaced.
    read.map_err(|error| {
        invalid(format!("the {parameter} {shown} cannot be read: {error}")).with_retryable(true)
    })?;
    if text.contains('\0') {
        return Err(invalid(format!("the {parameter} {shown} is not UTF-8 text; save it as that")));
    }
    Ok(text.strip_prefix('\u{FEFF}').unwrap_or(&text).to_owned())
}

/// Trusts the certificates in the file alone, or else the system's.
pub(crate) async fn tls_config(ca_file: Option<PathBuf>) -> Result<Arc<ClientConfig>> {
    let roots = blocking(move || match ca_file {
        Some(path) => roots_in(&read_text("ca-file", &path)?),
        None => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Ok(roots)
        }
    });
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but the other is a large C build"
    )]
    let versions =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions();
    let builder = versions.map_err(|error| invalid(format!("TLS cannot be set up: {error}")))?;
    Ok(Arc::new(builder.with_root_certificates(roots.await?).with_no_client_auth()))
}

fn roots_in(pem: &str) -> Result<RootCertStore> {
    let unusable = |error: &dyn std::fmt::Display| {
        invalid(format!("the ca-file has an unusable certificate: {error}"))
    };
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
        roots
            .add(certificate.map_err(|error| unusable(&error))?)
            .map_err(|error| unusable(&error))?;
    }
    if roots.is_empty() {
        return Err(invalid(
            "the ca-file has no certificate; give PEM text with -----BEGIN CERTIFICATE-----",
        ));
    }
    Ok(roots)
}
