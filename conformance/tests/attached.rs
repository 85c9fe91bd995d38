//! The suite on a `file:` directory that is reached through its owner's socket.

mod support;

use std::process::ExitCode;

#[cfg(unix)]
fn main() -> ExitCode {
    use support::{Reach, Store};

    jms_conformance::Runner::new(support::suite(Store::Directory, Reach::OverSocket))
        .skip_only_for([])
        .main()
}

/// Only Unix has this layout.
#[cfg(not(unix))]
fn main() -> ExitCode {
    ExitCode::SUCCESS
}
