//! What cases are made of.

#[macro_use]
mod case;
#[macro_use]
mod check;
mod env;
mod fixture;
mod leftovers;
pub(crate) mod refusal;
mod suite;

pub use case::{Case, Need};
pub(crate) use check::{Checked, Failure, Present, Refused, here};
pub(crate) use env::Env;
pub use fixture::{Fixture, Hook};
pub use suite::{Outcome, Suite};
