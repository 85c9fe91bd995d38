//! An operator's commands.

mod bulk;
mod connections;
mod pauses;
mod stats;

use jms_core::backend::{Administer, Answer, Reply};
use jms_core::{Error, ErrorKind, Result};

use super::Engine;
use crate::state::ids::ConnectionId;

impl Engine {
    pub(super) fn administer(&mut self, request: Administer) -> Result<Answer> {
        match request {
            Administer::Stats { from } => Ok(self.stats(from)),
            Administer::SetPaused { destination, is_paused } => {
                self.set_paused(&destination, is_paused)
            }
            Administer::BulkOperation(bulk) => self.bulk(&bulk),
            Administer::Settings => {
                Ok(Answer::Now(Ok(Reply::Settings(Box::new(self.settings.clone())))))
            }
            Administer::SetSettings(settings) => {
                self.configure(&settings)?;
                Ok(self.log.answer_when_safe(Ok(Reply::Done)))
            }
            Administer::Connections { after } => Ok(self.list_connections(ConnectionId(after))),
            Administer::CloseConnection { id } => Ok(self.evict(ConnectionId(id))),
            Administer::DiskUsage => Ok(Answer::Now(Ok(Reply::DiskUsage(self.disk_bytes)))),
            _ => Err(unknown_request()),
        }
    }
}

fn unknown_request() -> Error {
    Error::new(ErrorKind::Unsupported, "the engine does not know this request; upgrade jms-engine")
}
