//! The log of what users do to a store.

use std::fmt::Display;

use jms_core::Error;
use jms_core::backend::{Administer, Answer, BulkAction, Reply};

use super::Account;

/// The `tracing` target under which a server logs each action with its user, at the level `INFO`.
pub const AUDIT_TARGET: &str = "jms_api::audit";

impl Account {
    /// Logs an action. Each part is quoted, so that no name or selector can pass for another line.
    pub fn audit(&self, action: &str, outcome: Result<impl Display, &Error>) {
        let user = self.user().unwrap_or("(no user)");
        let outcome =
            outcome.map_or_else(|error| format!("failed: {error}"), |done| done.to_string());
        tracing::info!(target: AUDIT_TARGET, ?user, ?action, ?outcome);
    }

    /// Logs an operator's request once it is answered. Long work has a line for each of its steps.
    pub(super) fn audit_answer(&self, action: String, answer: Answer) -> Answer {
        let own = self.clone();
        answer.inspect(move |reply| match reply {
            Ok(Reply::AskAgain) => {}
            Ok(Reply::Swept(step)) if step.swept.messages == 0 && step.next.is_some() => {}
            Ok(Reply::Swept(step)) => {
                own.audit(&action, Ok(format!("messages: {}", step.swept.messages)))
            }
            Ok(Reply::Absent) => own.audit(&action, Ok("not found")),
            reply => own.audit(&action, reply.as_ref().map(|_| "done")),
        })
    }
}

/// The words for a request that changes something.
pub(super) fn action_of(request: &Administer) -> Option<String> {
    Some(match request {
        Administer::SetPaused { destination, is_paused } => {
            format!("{} {destination}", if *is_paused { "pause" } else { "resume" })
        }
        Administer::CloseConnection { id } => format!("close the connection {id}"),
        Administer::BulkOperation(bulk) if !bulk.dry_run => {
            let source = &bulk.source;
            let mut action = match &bulk.action {
                BulkAction::MoveTo(to) => format!("move from {source} to {to}"),
                other => format!("{} {source}", format!("{other:?}").to_lowercase()),
            };
            action.extend(bulk.subscription.map(|id| format!(", subscription {id}")));
            action.extend(bulk.selector.as_ref().map(|one| format!(", where {}", one.as_str())));
            action.extend(bulk.places.as_ref().map(|places| format!(", at {places:?}")));
            action.extend((bulk.limit < u64::MAX / 2).then(|| format!(", at most {}", bulk.limit)));
            action
        }
        _ => return None,
    })
}
