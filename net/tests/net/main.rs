//! Tests on real files and sockets.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests fail loudly")]

mod admission;
mod files;
mod tls;

/// A text as editors, shells and secret stores save it.
fn as_people_save(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    vec![
        text.into(),
        text.trim_end().into(),
        text.replace('\n', "\r").into(),
        format!("\n  {}\n", text.replace('\n', " \t\n  ")).into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
    ]
}
