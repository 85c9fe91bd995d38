//! The log of what users do.

use std::fmt::Display;

use jms_net::admission::Account;

/// The `tracing` target under which a console logs each action with its user, at the level `INFO`.
pub const AUDIT_TARGET: &str = "jms_api::audit";

/// Each part is quoted, so that no name or selector can pass for another line of the log.
pub(crate) fn log(
    account: &Account,
    action: &str,
    outcome: Result<impl Display, &jms_core::Error>,
) {
    let user = account.user().unwrap_or("(no user)");
    let outcome = outcome.map_or_else(|error| format!("failed: {error}"), |done| done.to_string());
    tracing::info!(target: AUDIT_TARGET, ?user, ?action, ?outcome);
}
