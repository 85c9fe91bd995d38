//! Handshakes in memory, with certificates as people make them.

use std::sync::Arc;

use jms_net::tls::{Trust, certificate_refusal, server_config};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use rustls::{ClientConnection, Connection, ServerConnection};

use crate::as_people_save;

/// A certificate for `localhost` that is marked as an authority's, and its key.
fn self_signed(last_year: i32) -> (String, String) {
    let (mut terms, key) =
        (CertificateParams::new(["localhost".into()]).unwrap(), KeyPair::generate().unwrap());
    terms.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    terms.not_after = date_time_ymd(last_year, 1, 1);
    (terms.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

/// Gives what the client would be told, if it refuses the server.
async fn refusal(trusted: &[u8], name: &'static str, served: (&[u8], &[u8])) -> Option<String> {
    let client = Trust::only(trusted).unwrap().client_config().await.unwrap();
    let server = server_config(served.0, served.1).unwrap();
    let mut ends = [
        Connection::from(
            ClientConnection::new(Arc::new(client), name.try_into().unwrap()).unwrap(),
        ),
        Connection::from(ServerConnection::new(Arc::new(server)).unwrap()),
    ];
    while ends.iter().any(|end| end.is_handshaking()) {
        let mut bytes = Vec::new();
        ends[0].write_tls(&mut bytes).unwrap();
        ends[1].read_tls(&mut &bytes[..]).unwrap();
        if let Err(error) = ends[1].process_new_packets() {
            return Some(certificate_refusal(&error).unwrap().to_string());
        }
        ends.reverse();
    }
    None
}

#[tokio::test]
async fn a_self_signed_certificate_works_however_it_was_saved() {
    let (certificate, key) = self_signed(4000);
    for (certificate, key) in as_people_save(&certificate).iter().zip(as_people_save(&key)) {
        assert_eq!(refusal(certificate, "localhost", (certificate, &key)).await, None);
    }
}

#[tokio::test]
async fn a_self_signed_certificate_must_be_the_named_one_in_date_and_for_this_host() {
    let (own, other, expired) = (self_signed(4000), self_signed(4000), self_signed(2001));
    for (trusted, name, (certificate, key), mention) in [
        (&other.0, "localhost", &own, "ca-file"),
        (&own.0, "other.example", &own, "subjectAltName"),
        (&expired.0, "localhost", &expired, "renew"),
    ] {
        let served = (certificate.as_bytes(), key.as_bytes());
        let said = refusal(trusted.as_bytes(), name, served).await.expect(mention);
        assert!(said.contains(mention), "{said}");
    }
}

#[test]
fn der_is_told_to_be_converted() {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    for error in [
        Trust::only(made.cert.der()).unwrap_err(),
        server_config(made.cert.der(), key.as_bytes()).unwrap_err(),
        server_config(certificate.as_bytes(), &made.signing_key.serialize_der()).unwrap_err(),
    ] {
        assert!(error.to_string().contains("PEM") && error.to_string().contains("openssl"));
    }
}
