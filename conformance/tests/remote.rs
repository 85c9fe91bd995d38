//! The suite on `file:` behind a remote link.

mod support;

use std::process::ExitCode;

use jms_conformance::Runner;
use support::{Reach, Store};

fn main() -> ExitCode {
    Runner::new(support::suite(Store::Directory, Reach::OverWire))
        .skip_only_for([])
        .table(support::RULE_TABLE, "`file:`, remote link")
        .main()
}
