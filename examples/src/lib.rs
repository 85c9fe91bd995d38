//! What several of the examples need. Copy it along with them.
#![cfg(feature = "services")]

mod host;
mod input;
mod stop;
mod watch;

pub use host::Host;
pub use input::input_lines;
pub use stop::{GRACE, Stop, drain, exit_code};
pub use watch::Watch;
