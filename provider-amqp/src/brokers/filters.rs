//! What a broker is told of a selector. Every message is judged here too, so the broker's filter
//! only has to let through all that the selector does.

use jms_core::{Error, ErrorKind, Result, Selector};

use crate::link::Terms;

/// A filter that takes everything, and keeps a subscription's terms at the broker.
const NOTE_START: &str = "1 = 1 OR jms_api_terms = '";
const NO_LOCAL: &str = "no-local:";
const ANY_SENDER: &str = "any:";

/// The selector's text outside its string literals.
fn bare_parts(selector: &Selector) -> impl Iterator<Item = &str> {
    selector.as_str().split('\'').step_by(2)
}

/// Artemis divides integers as if they were doubles.
fn divides(selector: &Selector) -> bool {
    bare_parts(selector).any(|part| part.contains('/'))
}

/// Artemis does not know the JMS names of headers in a subscription's filter.
fn names_a_header(selector: &Selector) -> bool {
    let mut words = bare_parts(selector)
        .flat_map(|part| part.split(|c: char| !c.is_alphanumeric() && c != '_'));
    words.any(|word| word.starts_with("JMS"))
}

/// For a browser, which can skip anything.
pub(super) fn if_exact(selector: Option<&Selector>) -> Option<String> {
    let exact = selector.filter(|selector| !divides(selector) && !names_a_header(selector));
    exact.map(|selector| selector.as_str().to_owned())
}

pub(super) fn for_consumer(terms: &Terms) -> Result<Option<String>> {
    let (selector, exact) = (terms.selector.as_ref(), if_exact(terms.selector.as_ref()));
    if terms.subscription.is_none() {
        if selector.is_some_and(divides) {
            let description = "the broker divides integers as fractions, so a queue's selector cannot divide; multiply instead";
            return Err(Error::new(ErrorKind::Unsupported, description));
        }
        return Ok(selector.map(|selector| selector.as_str().to_owned()));
    }
    if terms.name().is_none() || (!terms.is_no_local() && exact.is_some() == selector.is_some()) {
        return Ok(exact);
    }
    let (senders, text) = (
        if terms.is_no_local() { NO_LOCAL } else { ANY_SENDER },
        selector.map_or("", Selector::as_str),
    );
    Ok(Some(format!("{NOTE_START}{senders}{}'", text.replace('\'', "''"))))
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
