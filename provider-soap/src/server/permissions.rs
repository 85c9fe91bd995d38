//! What a request's user may do. The server works on one connection of its own, so it asks here
//! before each thing that it does in a user's name.

use jms_core::{Destination, Error, ErrorKind};
use jms_net::admission::Right;

use super::address::{Address, Collection};
use super::dispatch::Exchange;
use super::publishing::Publication;
use crate::soap::Fault;

fn denied(error: Error) -> Fault {
    Fault::sender(error.to_string()).with_status(403)
}

impl Exchange {
    pub(super) fn permit(&self, right: Right, destination: &Destination) -> Result<(), Fault> {
        let (admission, user) = (&self.core.front.admission, self.caller.user.as_deref());
        admission.permit(user, right, destination).map_err(denied)
    }

    /// Under permissions, a resource's address is not enough to use it.
    pub(super) fn permit_use_of(&self, address: &Address) -> Result<(), Fault> {
        let is_private =
            matches!(address, Address::Resource(kind, _) if *kind != Collection::Demand);
        match self.owner_at(address) {
            Some(owner) if is_private && owner != self.caller.client => {
                Err(denied(Error::new(ErrorKind::Security, "the resource is another user's")))
            }
            _ => Ok(()),
        }
    }

    fn owner_at(&self, address: &Address) -> Option<String> {
        self.core.front.admission.has_permissions().then_some(())?;
        Some(self.core.resources.find(address).ok()?.stored().ok()?.client.clone())
    }

    /// Checks the publications, and says on each who makes it. An on-demand publisher acts for the
    /// user who registered it.
    pub(super) fn signed(&self, mut all: Vec<Publication>) -> Result<Vec<Publication>, Fault> {
        let sender = self.owner_at(&self.address).or_else(|| self.caller.user.clone());
        for publication in &mut all {
            let destination = publication.destination()?;
            if let Publication::Topic { user, .. } | Publication::Text { user, .. } = publication {
                let admission = &self.core.front.admission;
                admission.permit(sender.as_deref(), Right::Send, &destination).map_err(denied)?;
                user.clone_from(&sender);
            }
        }
        Ok(all)
    }
}
