//! A provider that refuses what is not listed.

use std::sync::Arc;

use jms_core::backend::{Action, Backend, Guard, Hello, Provider, ProviderUrl, guarded};
use jms_core::{Metadata, Policies, Result, async_trait};

use super::Listing;

pub(in crate::directory) struct StrictProvider<'a> {
    pub(in crate::directory) inner: &'a dyn Provider,
    pub(in crate::directory) listing: Listing,
}

#[async_trait]
impl Provider for StrictProvider<'_> {
    fn schemes(&self) -> &[&str] {
        self.inner.schemes()
    }

    async fn open(&self, url: ProviderUrl, policies: Policies) -> Result<Arc<dyn Backend>> {
        Ok(guarded(self.inner.open(url, policies).await?, self.listing.clone()))
    }
}

impl Guard for Listing {
    fn admit(&self, _: &mut Hello) -> Result<Self> {
        Ok(self.clone())
    }

    fn permit(&self, action: Action<'_>, _: &Metadata) -> Result<()> {
        match action {
            Action::Send(outgoing) => self.check(&outgoing.envelope.headers().destination),
            Action::Receive(attach) => self.check(&attach.destination),
            Action::Browse(browse) => self.check(&browse.queue),
            Action::Administer(request) => {
                request.destinations().try_for_each(|one| self.check(one))
            }
            Action::Reschedule(change) => {
                change.destination().map_or(Ok(()), |one| self.check(one))
            }
            Action::Commit(_)
            | Action::ReadSchedules
            | Action::ChangeRecord(_)
            | Action::ReadRecords
            | Action::Settle(_)
            | Action::ChangeTemporary(_)
            | Action::Unsubscribe(_) => Ok(()),
        }
    }
}
