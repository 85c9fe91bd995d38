//! Who gets in, and by what name.

use std::collections::HashMap;

use jms_net::admission::{Admission, Client, Site};

fn local() -> Admission {
    Admission::new(HashMap::new(), false).unwrap()
}

fn open() -> Admission {
    Admission::new(HashMap::new(), true).unwrap()
}

fn with_users() -> Admission {
    Admission::new([("ann".into(), "secret".into())].into(), false).unwrap()
}

#[test]
fn off_loopback_a_listener_needs_users_or_to_be_told_otherwise() {
    let allows = |rule: Admission, at: &str| rule.check_listener(at.parse().unwrap()).is_ok();
    for address in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
        assert!(allows(local(), address));
    }
    for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
        assert!(!allows(local(), address));
        assert!(allows(with_users(), address) && allows(open(), address));
    }
}

#[tokio::test]
async fn without_users_a_client_from_elsewhere_or_from_nowhere_is_refused() {
    let remote = Client::new("192.0.2.1:1".parse().unwrap(), None);
    for client in [Some(&remote), None] {
        assert!(local().admit_anonymous(client).await.is_err());
        assert!(with_users().admit_anonymous(client).await.is_err());
        assert!(open().admit_anonymous(client).await.is_ok());
    }
}

/// The kernel forgets whose a closed socket was, and must not be taken to say that it was root's.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn this_users_connection_is_admitted_only_while_it_is_open() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = listener.local_addr().unwrap();
    for known in [Some(server), None] {
        let stream = std::net::TcpStream::connect(server).unwrap();
        let (_accepted, address) = listener.accept().unwrap();
        local().admit_anonymous(Some(&Client::new(address, known))).await.unwrap();
        drop(stream);
        assert!(local().admit_anonymous(Some(&Client::new(address, known))).await.is_err());
    }
}

#[test]
fn a_foreign_host_or_origin_is_refused_where_it_could_be_a_web_page() {
    let site = |address: &str| {
        Site::new(Some("https://mq.example/jms"))
            .listening(address.parse().unwrap(), Some("box:80"))
    };
    let (loopback, network) = (site("127.0.0.1:80"), site("0.0.0.0:80"));
    let servers =
        [(local(), &loopback), (open(), &loopback), (open(), &network), (with_users(), &network)];
    let (all, none) = ([true; 4], [false; 4]);
    for (host, origin, expected) in [
        ("127.0.0.1:80", None, all),
        ("[::1]:9000", None, all),
        ("LocalHost.:80", Some("http://localhost"), all),
        ("box", None, all),
        ("mq.example", None, all),
        ("127.0.0.1:80", Some("https://mq.example"), all),
        ("other.example", None, [false, false, true, true]),
        ("localhost.other.example", None, [false, false, true, true]),
        ("127.0.0.1.other.example", None, [false, false, true, true]),
        ("other.example", Some("http://other.example"), [false, false, false, true]),
        ("127.0.0.1:80", Some("http://other.example"), none),
        ("127.0.0.1:80", Some("http://127.0.0.1:81"), none),
        ("127.0.0.1:80", Some("http://mq.example"), none),
        ("127.0.0.1:80", Some("null"), none),
    ] {
        let allowed = servers
            .each_ref()
            .map(|(rule, site)| rule.check_site(site, Some(host), origin).is_ok());
        assert_eq!(allowed, expected, "{host} from {origin:?}");
    }
}
