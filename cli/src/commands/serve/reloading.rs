//! Reads the files of users and permissions again on SIGHUP.

use jms_api::soap::Admission;

use crate::failure::Result;

#[cfg(unix)]
pub(super) fn on_hang_up(admission: Admission) -> Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    use crate::diagnostics;

    let mut hang_ups = signal(SignalKind::hangup()).map_err(crate::failure::Failure::failed)?;
    tokio::spawn(async move {
        while hang_ups.recv().await.is_some() {
            match admission.reload().await {
                Ok(()) if !admission.has_users() => {
                    diagnostics::say("there are no users to reload")
                }
                Ok(()) => diagnostics::say("the users and permissions are reloaded"),
                Err(error) => diagnostics::say(format_args!(
                    "the users and permissions stay as they were: {error}"
                )),
            }
        }
    });
    Ok(())
}

#[cfg(not(unix))]
pub(super) fn on_hang_up(_: Admission) -> Result<()> {
    Ok(())
}
