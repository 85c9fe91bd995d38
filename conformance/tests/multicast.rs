//! The suite on `multicast://`, with a peer for each connection.

mod support;

use std::process::ExitCode;

use support::peers::{Layout, runner};

fn main() -> ExitCode {
    runner(Layout::PeerPerConnection { multicast: true })
        .table(support::RULE_TABLE, "`multicast://`")
        .main()
}
