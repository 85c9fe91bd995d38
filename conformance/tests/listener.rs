//! The suite on `amqp://`, against our listener on `file:`.

mod support;

use std::process::ExitCode;

use jms_conformance::Runner;
use support::{Reach, Store};

fn main() -> ExitCode {
    Runner::new(support::suite(Store::Directory, Reach::OverAmqp))
        .skip_only_for([])
        .table(support::RULE_TABLE, "Our listener")
        .main()
}
