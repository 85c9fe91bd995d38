//! Reads any bytes as a file of users, a password, a key and PEM, and as a `Host` and an `Origin`.

#![no_main]

use std::collections::HashMap;
use std::sync::LazyLock;

use jms_net::admission::{Admission, Site, users_in};
use jms_net::credentials::{self, Login};
use jms_net::files::NamedFile;
use jms_net::{key, tls};
use tempfile::NamedTempFile;
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().unwrap());
static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

#[derive(Debug, PartialEq)]
struct Meanings {
    users: Option<HashMap<String, String>>,
    password: Option<String>,
    key: Option<Vec<u8>>,
    has_certificates: bool,
}

fn meanings(bytes: &[u8]) -> Meanings {
    let path = FILE.path();
    std::fs::write(path, bytes).unwrap();
    let login = Login::of(Some("me"), Some(path.into()), None).unwrap().unwrap();
    Meanings {
        users: users_in(&NamedFile::new("users file", path)).ok(),
        password: RUNTIME.block_on(login.password()).ok(),
        key: key::read(path).ok(),
        has_certificates: tls::Trust::only(bytes).is_ok(),
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let plain = meanings(bytes);
    _ = tls::server_config(bytes, bytes);
    let Ok(text) = str::from_utf8(bytes) else { return };
    if !text.contains(['\r', '\u{FEFF}']) {
        let saved_on_windows = format!("\u{FEFF}{}\r\n", text.replace('\n', "\r\n"));
        let wide: Vec<_> = saved_on_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(meanings(&wide), plain);
    }
    _ = Login::of(credentials::split(text).0, None, None);
    let (host, origin) = text.split_once('\n').unwrap_or((text, text));
    let anyone = Admission::new(HashMap::new(), true).unwrap();
    _ = anyone.check_site(&Site::new(Some(origin)), Some(host), Some(origin));
});
