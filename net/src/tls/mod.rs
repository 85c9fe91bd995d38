//! Certificates, and both ends of TLS. Nothing is installed for the whole process.

mod verifier;

use std::path::PathBuf;
use std::sync::Arc;

use jms_core::{Error, ErrorKind, Result};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{CertificateError, ClientConfig, RootCertStore, ServerConfig};

pub use self::verifier::Check;
use self::verifier::Verifier;
use crate::files::{NamedFile, decode, lines};
use crate::{blocking, invalid};

#[allow(
    deprecated,
    reason = "it lacks post-quantum key exchange, but the other provider is a large C build"
)]
fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// PEM as the parser wants it, which is without the indentation that a pasted block often has.
fn tidied(pem: &[u8]) -> Vec<u8> {
    let bytes = decode(pem).unwrap_or_default();
    lines(&String::from_utf8_lossy(&bytes)).collect::<Vec<_>>().join("\n").into_bytes()
}

fn certificates_in(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    // The parser's own errors can quote the text, which may hold a key too.
    let found = (CertificateDer::pem_slice_iter(&tidied(pem)).collect::<Result<Vec<_>, _>>())
        .map_err(|_| invalid("the certificate's PEM is damaged; copy it again, whole"))?;
    if found.is_empty() {
        return Err(invalid(
            "there is no certificate; give PEM text with -----BEGIN CERTIFICATE-----, to which \
             `openssl x509 -inform der` converts DER",
        ));
    }
    Ok(found)
}

/// Whom a client trusts. The default is the authorities that the system does.
#[derive(Clone, Debug, Default)]
pub struct Trust(Option<(RootCertStore, Vec<CertificateDer<'static>>)>);

impl Trust {
    /// Trusts only these certificates. Each is an authority's, or a server's own.
    pub fn only(pem: &[u8]) -> Result<Self> {
        let (mut roots, named) = (RootCertStore::empty(), certificates_in(pem)?);
        (named.iter().try_for_each(|one| roots.add(one.clone())))
            .map_err(|error| invalid(format!("a certificate cannot be used: {error}")))?;
        Ok(Self(Some((roots, named))))
    }

    /// Trusts what a URL's `ca-file` holds, if it names one.
    pub async fn of(ca_file: Option<PathBuf>) -> Result<Self> {
        let Some(path) = ca_file else { return Ok(Self::default()) };
        Self::in_file(NamedFile::new("ca-file", path)).await
    }

    /// Trusts only what this file holds.
    pub async fn in_file(file: NamedFile) -> Result<Self> {
        blocking(move || Self::only(&file.read()?).map_err(|error| file.error(error))).await
    }

    /// The client's side of TLS.
    pub async fn client_config(&self) -> Result<ClientConfig> {
        self.client_config_with(Check::All, None).await
    }

    /// The same with a lesser check, or with the files of the client's own certificate and key.
    pub async fn client_config_with(
        &self,
        check: Check,
        identity: Option<[NamedFile; 2]>,
    ) -> Result<ClientConfig> {
        let (roots, named) = match self.0.clone() {
            Some(own) => own,
            None if check == Check::Nothing => (RootCertStore::empty(), Vec::new()),
            None => (blocking(|| Ok(system_roots())).await?, Vec::new()),
        };
        let provider = cryptography();
        let verifier = Verifier { check, roots, named, provider: provider.clone() };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| invalid(format!("TLS cannot be set up: {error}")))?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let Some([certificate, key]) = identity else { return Ok(builder.with_no_client_auth()) };
        blocking(move || {
            let chain =
                certificates_in(&certificate.read()?).map_err(|error| certificate.error(error))?;
            let secret = private_key_in(&key.read()?).map_err(|error| key.error(error))?;
            builder.with_client_auth_cert(chain, secret).map_err(|error| key.error(error))
        })
        .await
    }
}

fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

fn private_key_in(pem: &[u8]) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&tidied(pem)).map_err(|_| {
        invalid(
            "there is no private key; give it as PEM without a passphrase, to which `openssl pkey` \
             converts it",
        )
    })
}

/// The server's side of TLS, from a certificate chain and its private key as PEM.
pub fn server_config(certificates: &[u8], key: &[u8]) -> Result<ServerConfig> {
    let (key, chain) = (private_key_in(key)?, certificates_in(certificates)?);
    (ServerConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions())
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| invalid(format!("the certificate and key cannot be used: {error}")))
}

/// The error for a handshake that failed over the server's certificate, with what to do about it.
pub fn certificate_refusal(error: &rustls::Error) -> Option<Error> {
    use CertificateError::*;
    let rustls::Error::InvalidCertificate(problem) = error else { return None };
    let remedy = match problem {
        NotValidForName | NotValidForNameContext { .. } => {
            "use a name that it has, or make one with this name as a subjectAltName"
        }
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            "renew it, or check this host's clock"
        }
        _ => "name its authority's certificate in ca-file, or itself if it is self-signed",
    };
    let description = format!("the server's certificate is refused ({problem}); {remedy}");
    Some(Error::new(ErrorKind::Security, description))
}
