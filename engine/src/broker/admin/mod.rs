//! An operator's commands.

mod pauses;
mod stats;
mod sweep;

use jms_core::backend::{Administer, Answer};
use jms_core::{Error, ErrorKind, Result};

use super::Engine;

impl Engine {
    pub(super) fn administer(&mut self, request: Administer) -> Result<Answer> {
        match request {
            Administer::Stats { from } => Ok(self.stats(from)),
            Administer::SetPaused { destination, is_paused } => {
                self.set_paused(&destination, is_paused)
            }
            Administer::Sweep(sweep) => self.sweep(&sweep),
            _ => Err(unknown_request()),
        }
    }
}

fn unknown_request() -> Error {
    Error::new(ErrorKind::Unsupported, "the engine does not know this request; upgrade jms-engine")
}
