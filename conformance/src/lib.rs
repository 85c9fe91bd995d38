//! The conformance suite that every provider of `jms-api` runs.
//!
//! In a test target with `harness = false`:
//!
//! ```no_run
//! use jms_conformance::{Runner, Suite};
//!
//! fn main() -> std::process::ExitCode {
//!     Runner::new(Suite::new(|| jms_api::factory("mem://"))).main()
//! }
//! ```
//!
//! A bare factory runs every case that needs only the API. Implement [`Fixture`] to add those that
//! restart the provider, crash it, cut its connections or bound its destinations. A program that
//! wants the results itself calls [`Suite::run`] with each of the [`cases`].
//!
//! A release may add or sharpen cases, so a provider with a fault can pass one release and fail
//! the next.

#[macro_use]
mod harness;
mod cases;
mod model;
mod rules;
mod runner;

pub use harness::{Case, Fixture, Hook, Need, Outcome, Suite};
pub use rules::{Rule, rules};
pub use runner::Runner;

/// Every case, in a fixed order.
pub fn cases() -> Vec<Case> {
    let mut all = Vec::new();
    all.extend(cases::all());
    all.extend(model::cases());
    all
}
