//! What Artemis is told of a selector. Every message is judged here too, so the broker gets only
//! selectors of the plain kind that it reads as JMS does, and otherwise lets everything through.

use jms_core::Selector;

use crate::transport::Terms;

/// A filter that takes everything, and keeps a subscription's terms at the broker.
const NOTE_START: &str = "1 = 1 OR jms_api_terms = '";
const NO_LOCAL: &str = "no-local:";
const ANY_SENDER: &str = "any:";

/// Artemis knows these by their JMS names, but only on a queue.
const QUEUE_HEADERS: [&str; 3] = ["JMSCorrelationID", "JMSPriority", "JMSType"];
const ITS_OWN_WORDS: [&str; 3] = ["XPATH", "XQUERY", "UNKNOWN"];

/// Comparisons of ASCII names with strings and small decimal numbers, and no arithmetic.
fn is_plain(selector: &Selector, is_on_queue: bool) -> bool {
    let is_name = |word: &str| {
        let is_special = ["JMS", "AMQ", "_"].iter().any(|start| word.starts_with(start))
            || ITS_OWN_WORDS.iter().any(|own| own.eq_ignore_ascii_case(word));
        word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && (!is_special || (is_on_queue && QUEUE_HEADERS.contains(&word)))
    };
    let is_number = |word: &str| {
        let (whole, fraction) = word.split_once('.').unwrap_or((word, "0"));
        whole.parse::<i32>().is_ok_and(|number| number >= 0 && number.to_string() == whole)
            && !fraction.is_empty()
            && fraction.bytes().all(|digit| digit.is_ascii_digit())
    };
    let outside_strings = selector.as_str().split('\'').step_by(2);
    if outside_strings.clone().any(has_bare_negation) {
        return false;
    }
    let mut words = outside_strings
        .flat_map(|part| part.split([' ', '\t', '\r', '\n', '=', '<', '>', '(', ')', ',']));
    words.all(|word| word.is_empty() || is_name(word) || is_number(word))
}

/// Artemis reads `NOT n = 8` as `(NOT n) = 8`.
fn has_bare_negation(text: &str) -> bool {
    let spaced = text.to_ascii_uppercase().replace('(', " ( ").replace(')', " ) ");
    let words: Vec<_> = spaced.split_ascii_whitespace().chain([""]).collect();
    words
        .windows(2)
        .any(|pair| pair[0] == "NOT" && !["(", "IN", "LIKE", "BETWEEN", "NULL"].contains(&pair[1]))
}

pub(super) fn if_plain(selector: Option<&Selector>, is_on_queue: bool) -> Option<String> {
    selector
        .filter(|selector| is_plain(selector, is_on_queue))
        .map(|selector| selector.as_str().to_owned())
}

pub(super) fn for_consumer(terms: &Terms) -> Option<String> {
    let selector = terms.selector.as_ref();
    let plain = if_plain(selector, terms.subscription.is_none());
    if terms.name().is_none() || (!terms.is_no_local() && plain.is_some() == selector.is_some()) {
        return plain;
    }
    let (senders, text) = (
        if terms.is_no_local() { NO_LOCAL } else { ANY_SENDER },
        selector.map_or("", Selector::as_str),
    );
    Some(format!("{NOTE_START}{senders}{}'", text.replace('\'', "''")))
}

/// Whether a subscription with this filter is no-local, and its selector's text.
pub(super) fn terms_in(filter: &str) -> (bool, String) {
    let Some(note) = filter.strip_prefix(NOTE_START).and_then(|rest| rest.strip_suffix('\''))
    else {
        return (false, filter.to_owned());
    };
    let text = note.strip_prefix(NO_LOCAL).or(note.strip_prefix(ANY_SENDER)).unwrap_or(note);
    (note.starts_with(NO_LOCAL), text.replace("''", "'"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_selectors_reach_the_broker() {
        let plain = |text, is_on_queue| is_plain(&Selector::parse(text).unwrap(), is_on_queue);
        for text in
            ["region IN ('eu', 'a/b+ü') AND total>=10.5", "NOT (name LIKE 'It''s%' OR n IS NULL)"]
        {
            assert!(plain(text, false), "{text}");
        }
        for text in [
            "n / 2 = 3",
            "NOT n = 8",
            "n = 010",
            "n = 7L",
            "n = -1",
            "n = 3000000000",
            "größe = 1",
            "AMQSize > 1",
            "JMSType = 'a'",
        ] {
            assert!(!plain(text, false), "{text}");
        }
        assert!(plain("JMSCorrelationID = 'a'", true));
    }
}
