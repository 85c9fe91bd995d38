//! A broker as a state machine, its journal, and the driver that joins the two.

pub mod disk;
pub mod journal;
