//! The parts of an engine. Each is a type that owns its state, and none knows the engine.

pub(crate) mod backlog;
pub(crate) mod clients;
pub(crate) mod connections;
pub(crate) mod cursor;
pub(crate) mod dedup;
pub(crate) mod errors;
pub(crate) mod groups;
pub(crate) mod hosting;
pub(crate) mod ids;
pub(crate) mod invariant;
pub(crate) mod keyed;
pub(crate) mod lease;
pub(crate) mod lines;
pub(crate) mod log;
pub(crate) mod marks;
pub(crate) mod operation;
pub(crate) mod queue;
pub(crate) mod queues;
pub(crate) mod selector_work;
pub(crate) mod sorted;
pub(crate) mod store;
pub(crate) mod timers;
pub(crate) mod topics;
