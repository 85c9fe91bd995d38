//! What cases are made of, and what runs them.

#[macro_use]
mod case;
#[macro_use]
mod check;
mod env;
mod fixture;
mod leftovers;
pub(crate) mod refusal;
mod runner;
mod suite;
mod table;

pub use case::{Case, Need};
pub(crate) use check::{Checked, Failure, Present, Refused, here};
pub(crate) use env::Env;
pub use fixture::{Fixture, Hook};
pub use runner::Runner;
pub use suite::{Outcome, Suite};
