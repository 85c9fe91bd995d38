//! Listing connections, and closing one for an operator.

use jms_core::ConnectionStats;
use jms_core::backend::{Answer, Reply};

use crate::broker::Engine;
use crate::state::backlog::SCAN_LIMIT;
use crate::state::ids::{ConnectionId, SessionRef};

impl Engine {
    pub(super) fn list_connections(&self, after: ConnectionId) -> Answer {
        let page = self.connections.listed_after(after).take(SCAN_LIMIT).map(|(id, client)| {
            let mut one = ConnectionStats::default();
            (one.id, one.holder) = (id.0, client.label.clone());
            for session in
                client.sessions.iter().filter_map(|own| self.sessions.get(&SessionRef(*id, *own)))
            {
                one.consumers += session.consumers.len() as u64;
                one.in_flight += session.held.len() as u64;
            }
            one
        });
        Answer::Now(Ok(Reply::Connections(page.collect())))
    }

    pub(super) fn evict(&mut self, id: ConnectionId) -> Answer {
        if self.connections.evict(id) {
            self.disconnect(id)
        } else {
            Answer::Now(Ok(Reply::Absent))
        }
    }
}
