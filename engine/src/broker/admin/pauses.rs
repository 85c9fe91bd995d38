//! Destinations whose delivery is held. A pause needs no queue, and outlasts any.

use jms_core::backend::{Answer, Reply};
use jms_core::{Destination, Error, ErrorKind, Result};

use crate::broker::Engine;
use crate::format::Record;
use crate::state::invariant::Invariant;

const MOST_PAUSES: usize = 4096;

impl Engine {
    pub(super) fn set_paused(
        &mut self,
        destination: &Destination,
        is_paused: bool,
    ) -> Result<Answer> {
        let key = destination.to_string();
        if self.pauses.contains(&key) != is_paused {
            if is_paused && self.pauses.with_prefix("").count() >= MOST_PAUSES {
                let description = format!("{MOST_PAUSES} destinations are paused; resume some");
                return Err(Error::new(ErrorKind::ResourceAllocation, description));
            }
            self.log.write(&Record::Paused { destination: &key, is_paused });
            self.pauses.set(&key, is_paused.then_some(&[]), self.log.segment);
            for id in self.queues.of(destination) {
                let Some(queue) = self.queues.get_mut(&id).asserted() else { continue };
                queue.is_paused = is_paused && !queue.is_forwarding;
                self.wake_all(id);
            }
        }
        Ok(self.log.answer_when_safe(Ok(Reply::Done)))
    }

    pub(in crate::broker) fn is_paused(&self, destination: &Destination) -> bool {
        self.pauses.bytes > 0 && self.pauses.contains(&destination.to_string())
    }
}
