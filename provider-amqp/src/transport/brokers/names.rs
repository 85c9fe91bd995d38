//! Names as brokers get them. What a broker would read as a pattern or a separator is
//! percent-encoded, and every other name is the same as Java's.

use jms_core::Destination;

const ESCAPES: [(&str, &str); 4] = [("%", "%25"), ("*", "%2A"), ("#", "%23"), (":", "%3A")];

fn escape_at(text: &str) -> Option<(&'static str, &'static str)> {
    ESCAPES.into_iter().find(|(_, escape)| text.starts_with(escape))
}

fn escaped(level: &str) -> String {
    let spelling = |(at, c): (usize, char)| {
        let (rest, own) = (&level[at..], &level[at..at + c.len_utf8()]);
        let is_special =
            matches!(c, '*' | '#') || rest.starts_with("::") || escape_at(rest).is_some();
        ESCAPES
            .into_iter()
            .find(|(plain, _)| is_special && *plain == own)
            .map_or(own, |(_, escape)| escape)
    };
    level.char_indices().map(spelling).collect()
}

pub(super) fn written(destination: &Destination) -> String {
    let level = |level| match level {
        "*" if destination.is_wildcard() => "*".to_owned(),
        // `#` alone can match no level at all.
        ">" if destination.is_wildcard() => "*.#".to_owned(),
        level => escaped(level),
    };
    destination.name().split('.').map(level).collect::<Vec<_>>().join(".")
}

pub(super) fn read(mut written: &str) -> String {
    let mut name = String::with_capacity(written.len());
    while let Some(at) = written.find('%') {
        let (plain, escape) = escape_at(&written[at..]).unwrap_or(("%", "%"));
        name.extend([&written[..at], plain]);
        written = &written[at + escape.len()..];
    }
    name + written
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_name_comes_back_and_is_never_special(name in "[a%*#:.235Aü]{1,12}") {
            let address = written(&Destination::queue(&name).unwrap());
            proptest::prop_assert!(!address.contains(['*', '#']) && !address.contains("::"));
            proptest::prop_assert_eq!(read(&address), name);
        }
    }

    #[test]
    fn ordinary_names_are_unchanged() {
        assert_eq!(written(&Destination::queue("urn:orders.50%").unwrap()), "urn:orders.50%");
    }
}
