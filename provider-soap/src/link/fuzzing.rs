//! The entry point of the link's fuzz target.

#![allow(clippy::unwrap_used, reason = "a panic is how a fuzzer is told")]

use super::calls::{Step, read_step, write_steps};
use super::replies::{Welcome, read_error, read_response};
use crate::xml::{self, Bounds, Node};

/// Reads each element of any document as whatever the link carries. A command, written again, can
/// be read again.
pub fn link(text: &str) {
    let Ok(document) = xml::parse(text, Bounds::default()) else { return };
    for element in document.descendants().filter(Node::is_element) {
        _ = (read_response(element), read_error(element), Welcome::read(element));
        if let Ok(Step::Command(id, command)) = read_step(element) {
            for step in write_steps(id, &command).into_iter().flatten() {
                assert!(step.read(|again| read_step(again).is_ok()).unwrap(), "{step}");
            }
        }
    }
}
