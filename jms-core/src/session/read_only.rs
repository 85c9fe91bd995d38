//! The guard of a URL with `read-only=true`, whose connections only look.

use super::lifecycle::illegal_state;
use crate::seam::{Action, Guard, Hello};
use crate::{Metadata, Result};

pub(crate) struct ReadOnly;

impl Guard for ReadOnly {
    /// To claim a client id would keep it from the service whose URL this is.
    fn admit(&self, hello: &mut Hello) -> Result<Self> {
        hello.client_id = None;
        Ok(Self)
    }

    fn permit(&self, action: Action<'_>, _: &Metadata) -> Result<()> {
        match action {
            Action::Browse(_) | Action::ReadRecords | Action::ReadSchedules => Ok(()),
            Action::Administer(request) if request.only_looks() => Ok(()),
            _ => Err(illegal_state(
                "the connection is read-only; to send, receive or change anything, take read-only \
                 out of its URL",
            )),
        }
    }
}
