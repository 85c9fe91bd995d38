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

/// The manual's Rust runs as doctests, from here because a published crate cannot include files
/// from outside its own directory. The README's program is `hello`.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../docs/bridge.md")]
    mod bridge {}
    #[doc = include_str!("../../docs/concepts.md")]
    mod concepts {}
    #[doc = include_str!("../../docs/console.md")]
    mod console {}
    #[doc = include_str!("../../docs/containers.md")]
    mod containers {}
    #[doc = include_str!("../../docs/delays.md")]
    mod delays {}
    #[doc = include_str!("../../docs/directory.md")]
    mod directory {}
    #[doc = include_str!("../../docs/pace.md")]
    mod pace {}
    #[doc = include_str!("../../docs/postgres.md")]
    mod postgres {}
    #[doc = include_str!("../../docs/providers.md")]
    mod providers {}
    #[doc = include_str!("../../docs/retention.md")]
    mod retention {}
    #[doc = include_str!("../../docs/amqp-listener.md")]
    mod amqp_listener {}
    #[doc = include_str!("../../docs/schedules.md")]
    mod schedules {}
    #[doc = include_str!("../../docs/telemetry.md")]
    mod telemetry {}
    #[doc = include_str!("../../docs/testing.md")]
    mod testing {}
    #[doc = include_str!("../../docs/tutorial.md")]
    mod tutorial {}
    #[doc = include_str!("../../docs/tutorial-shop.md")]
    mod tutorial_shop {}
}
