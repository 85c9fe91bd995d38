//! The suite on `multicast://`, with a peer for each connection and no multicast.

mod support;

use std::process::ExitCode;

use support::peers::{Layout, runner};

fn main() -> ExitCode {
    runner(Layout::PeerPerConnection { multicast: false }).main()
}
