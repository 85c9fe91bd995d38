//! The suite on `multicast://`, with every connection on one peer.

mod support;

use std::process::ExitCode;

use support::peers::{Layout, runner};

fn main() -> ExitCode {
    runner(Layout::OnePeer).main()
}
