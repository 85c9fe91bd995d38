//! No input panics.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use roxmltree::Document;

use super::generator::Generator;
use super::parse;

const TOKENS: &str = "/ // . .. @ * | ( ) [ ] , :: : $ ' \" + - = != < <= > >= or and div mod \
    0 1 .5 2. 99999999999999999999 'é' '' a b m:a m:* p:a é node() text() comment() \
    processing-instruction( ancestor:: preceding:: following:: namespace:: self:: last() \
    position() count( id( name( string( concat( substring( translate( lang( sum( round( not(";

const XML: &str =
    "<?p?><a xmlns:m='urn:m' b='é' xml:lang='é'>1<m:a xmlns=''>𝄞<b/></m:a><!--c--><b>2</b></a>";

fn try_out(text: &str) {
    match parse(text) {
        Ok(xpath) => {
            let document = Document::parse(XML).unwrap();
            let _ = xpath.holds(document.root_element(), 10_000);
        }
        Err(error) => assert!(error.contains("column") || error.contains("limit"), "{error}"),
    }
}

fn token() -> impl Strategy<Value = &'static str> {
    select(TOKENS.split(' ').chain([" "]).collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn arbitrary_text_never_panics(text in any::<String>()) {
        try_out(&text);
    }

    #[test]
    fn token_soup_never_panics(tokens in vec(token(), 0..12)) {
        try_out(&tokens.concat());
        try_out(&tokens.join(" "));
    }

    #[test]
    fn a_damaged_expression_never_panics(seed: u64, at: prop::sample::Index, token in token()) {
        let (_, text) = Generator::new(seed).expression();
        let (before, after) = text.split_at_checked(at.index(text.len())).unwrap_or((&text, ""));
        for damaged in [&text, before, after, &format!("{before}{token}{after}")] {
            try_out(damaged);
        }
    }
}
