//! What cases are made of, and what runs them.

#[macro_use]
mod case;
#[macro_use]
mod check;
mod env;
mod fixture;
mod leftovers;
mod refusal;
mod runner;
mod suite;

pub use case::{Case, Need};
pub(crate) use check::{Checked, Failure, Refused};
pub(crate) use env::Env;
pub use fixture::{Fixture, Hook};
pub use runner::Runner;
pub use suite::{Outcome, Suite};
