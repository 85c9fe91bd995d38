//! libpq's modes of TLS.

use std::path::{Path, PathBuf};

use jms_core::Result;
use jms_net::files::NamedFile;
use jms_net::tls::{Check, Trust};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Parameters;
use crate::invalid;

pub(super) async fn configure(
    config: &mut Config,
    parameters: &Parameters,
    home: Option<&Path>,
) -> Result<MakeRustlsConnect> {
    let file = |name: &'static str, usual: &str| {
        let usual = || Some(home?.join(".postgresql").join(usual)).filter(|path| path.exists());
        Some(NamedFile::new(name, parameters.get(name).map(PathBuf::from).or_else(usual)?))
    };
    let trusts_system = parameters.get("sslrootcert").is_some_and(|root| root == "system");
    let roots = file("sslrootcert", "root.crt").filter(|_| !trusts_system);
    let least = if roots.is_some() { Check::Authority } else { Check::Nothing };
    let (mode, check) = match (parameters.get("sslmode").map(String::as_str), trusts_system) {
        (Some("verify-full"), _) | (None, true) => (SslMode::Require, Check::All),
        // Anyone can get a certificate from one of the system's authorities.
        (Some(_), true) => return Err(invalid("sslrootcert=system needs sslmode=verify-full")),
        (Some("verify-ca"), _) if roots.is_none() => {
            return Err(invalid("sslmode=verify-ca needs the authority's file; add sslrootcert"));
        }
        (Some("require" | "verify-ca"), _) => (SslMode::Require, least),
        (Some("allow" | "prefer") | None, _) => (SslMode::Prefer, least),
        (Some("disable"), _) => (SslMode::Disable, Check::Nothing),
        (Some(_), _) => {
            let known = "disable, allow, prefer, require, verify-ca or verify-full";
            return Err(invalid(format!("sslmode is unknown; use {known}")));
        }
    };
    let hosts = config.get_hosts();
    let is_local = !hosts.is_empty() && !hosts.iter().any(|host| matches!(host, Host::Tcp(_)));
    config.ssl_mode(if is_local { SslMode::Disable } else { mode });
    let identity = match (file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key")) {
        (Some(certificate), Some(key)) => Some([certificate, key]),
        (Some(certificate), None) => return Err(certificate.error("it has no key; add sslkey")),
        (None, _) => None,
    };
    let trust = match roots.filter(|_| check != Check::Nothing) {
        Some(file) => Trust::in_file(file).await?,
        None => Trust::default(),
    };
    let mut tls = trust.client_config_with(check, identity).await?;
    tls.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(tls))
}
