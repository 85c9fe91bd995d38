//! The suite on `soap://`, against a server on `file:`.

mod support;

use std::process::ExitCode;

use jms_conformance::Runner;
use support::{Reach, Store};

fn main() -> ExitCode {
    Runner::new(support::suite(Store::Directory, Reach::OverSoap))
        .skip_only_for([])
        .table(support::RULE_TABLE, "`soap://`")
        .main()
}
