//! The suite on `mem://`.

mod support;

use std::process::ExitCode;

use jms_conformance::{Hook, Runner};
use jms_core::Capability;
use support::{Reach, Store};

fn main() -> ExitCode {
    Runner::new(support::suite(Store::Memory, Reach::InProcess))
        .skip_only_for([Capability::Persistence.into(), Hook::Restart.into(), Hook::Crash.into()])
        .table(support::RULE_TABLE, "`mem://`")
        .main()
}
