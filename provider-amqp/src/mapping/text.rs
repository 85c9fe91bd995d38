//! Text that travels as bytes, with a content type.

use encoding_rs::{Encoding, UTF_8, UTF_16BE};
use mime::Mime;

pub(super) const PLAIN: &str = "text/plain; charset=utf-8";

pub(super) fn is_text(content_type: &Mime) -> bool {
    content_type.type_() == mime::TEXT
        || ["json", "xml"].iter().any(|end| content_type.essence_str().ends_with(end))
}

/// Whether a content encoding leaves the bytes readable. Some clients put the charset there.
pub(super) fn is_unpacked(content_encoding: &str) -> bool {
    content_encoding.eq_ignore_ascii_case("identity")
        || Encoding::for_label(content_encoding.as_bytes()).is_some()
}

fn encoding_of(content_type: Option<&Mime>) -> Option<&'static Encoding> {
    match content_type.and_then(|one| one.get_param(mime::CHARSET)) {
        None => Some(UTF_8),
        // With no byte order mark it is big-endian, except on the web.
        Some(label) if label == "utf-16" => Some(UTF_16BE),
        Some(label) => Encoding::for_label_no_replacement(label.as_str().as_bytes()),
    }
}

/// Nothing, if the charset is not known or the bytes are not in it.
pub(super) fn decoded(bytes: &[u8], content_type: Option<&Mime>) -> Option<String> {
    let encoding = encoding_of(content_type)?;
    if encoding == UTF_8 {
        // A text of ours can begin with what looks like a byte order mark.
        return str::from_utf8(bytes).ok().map(str::to_owned);
    }
    let (text, _, is_malformed) = encoding.decode(bytes);
    (!is_malformed).then(|| text.into_owned())
}

/// The content type for the same text as we write it, which is in UTF-8.
pub(super) fn as_written(content_type: &str) -> String {
    match content_type.parse::<Mime>() {
        Ok(parsed) if encoding_of(Some(&parsed)) != Some(UTF_8) => {
            format!("{}; charset=utf-8", parsed.essence_str())
        }
        _ => content_type.to_owned(),
    }
}
