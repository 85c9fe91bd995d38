//! Reads any bytes as a directory, a provider's URL, a store's settings, a destination, a message id
//! and a trace context.

#![no_main]

use std::sync::LazyLock;

use jms_api::directory::Loader;
use jms_core::internal::{Passwords, without_passwords};
use jms_core::property_names::TRACEPARENT;
use jms_core::{Destination, Message, MessageId, StoreSettings};
use tempfile::NamedTempFile;
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());
static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

/// Loading has each provider check its URL, and opens none.
fn load(file: &[u8], loader: Loader) {
    std::fs::write(FILE.path(), file).unwrap();
    _ = RUNTIME.block_on(loader.environment([("", ""); 0]).load(FILE.path()));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    load(bytes, Loader::new());
    let Ok(text) = str::from_utf8(bytes) else { return };
    load(b"", Loader::new().factory("any", text));
    Passwords::of([text]).hide(&format!("{text} {text:?} {}", without_passwords(text)));
    if let Ok(settings) = text.parse::<StoreSettings>() {
        // As text, since the longest waits are written shorter.
        let written = settings.to_string();
        assert_eq!(written.parse::<StoreSettings>().unwrap().to_string(), written);
    }
    if let Ok(destination) = text.parse::<Destination>() {
        for one in [destination.dead_letter_queue(), destination] {
            assert_eq!(one.to_string().parse::<Destination>().unwrap(), one);
        }
    }
    if let Ok(id) = text.parse::<MessageId>() {
        assert_eq!(id.to_string(), text);
    }
    let read =
        |text: &str| Message::empty().with_property(TRACEPARENT, text).unwrap().traceparent();
    if let Some(parent) = read(text) {
        assert_eq!(read(&parent).unwrap(), parent);
    }
});
