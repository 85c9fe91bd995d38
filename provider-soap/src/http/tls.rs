//! Certificates, and the client's side of TLS. Nothing is installed for the whole process.

use std::sync::Arc;

use jms_core::{Error, ErrorKind, Result};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

#[allow(
    deprecated,
    reason = "it lacks post-quantum key exchange, but the other provider is a large C build"
)]
pub(crate) fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn invalid(description: String) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, description)
}

pub(crate) fn certificates_in(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let pem = pem.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(pem);
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(invalid(
            "there is no certificate; give PEM text with -----BEGIN CERTIFICATE-----".into(),
        )),
        found => {
            found.map_err(|error| invalid(format!("the certificate's PEM is damaged: {error}")))
        }
    }
}

/// Trusts `roots` alone, or the system's if there are none. This reads files.
pub(super) fn client_config(roots: Vec<CertificateDer<'static>>) -> Result<ClientConfig> {
    let mut store = RootCertStore::empty();
    if roots.is_empty() {
        store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    for root in roots {
        store
            .add(root)
            .map_err(|error| invalid(format!("a certificate cannot be used: {error}")))?;
    }
    let builder = ClientConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()
        .map_err(|error| invalid(format!("TLS cannot be set up: {error}")))?;
    Ok(builder.with_root_certificates(store).with_no_client_auth())
}
