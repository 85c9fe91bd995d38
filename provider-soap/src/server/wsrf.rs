//! The operations that every resource has: its properties, and its lifetime.

use std::sync::Arc;
use std::time::Duration;

use jms_net::admission::Right;

use super::address::{Address, Collection};
use super::dispatch::{Exchange, Failure};
use super::request::Asked;
use super::resources::{Entry, Gone};
use super::stored::Stored;
use crate::soap::Fault;
use crate::support::excerpt;
use crate::wsn::{Edition, Family, Operation, PropertyChange};
use crate::xml::time::Time;
use crate::xml::{QName, Xml};

/// A time of WS-Notification, which must be in the future. `fault` is 1.3's name for one that is not.
pub(super) fn acceptable(
    asked: Asked,
    edition: Edition,
    fault: &str,
) -> Result<Option<Time>, Fault> {
    let now = Time::now();
    let reason = match asked {
        Ok(Some(time)) if time <= now => {
            format!("the termination time {time} is not after the server's time, {now}")
        }
        Ok(time) => return Ok(time),
        Err(reason) => reason,
    };
    let (plain, minimum) = (Fault::sender(reason), now.after(Duration::from_secs(1)));
    Err(match edition {
        Edition::Standard => edition
            .detailed(plain, (Family::Notification, fault), |w| w.leaf("w:MinimumTime", minimum)),
        Edition::Draft => plain,
    })
}

/// A fault of SetResourceProperties, by its names in 1.3 and in the draft. Nothing has changed.
fn change_fault(edition: Edition, [standard, draft]: [&str; 2], fault: Fault) -> Fault {
    match edition {
        Edition::Standard => edition.detailed(fault, (Family::Properties, standard), |w| {
            w.open("w:ResourcePropertyChangeFailure").attribute("Restored", true)
        }),
        Edition::Draft => edition.detailed(fault, (Family::Properties, draft), |w| w),
    }
}

pub(super) fn invalid_change(edition: Edition, reason: String) -> Fault {
    change_fault(
        edition,
        ["InvalidModification", "InvalidSetResourcePropertiesRequestContent"],
        Fault::sender(reason),
    )
}

fn unknown_property(edition: Edition, name: Result<QName, String>) -> Fault {
    let reason = name.map_or_else(
        |why| why,
        |name| format!("the resource has no property {}", excerpt(&name.to_string())),
    );
    edition.fault(Family::Properties, "InvalidResourcePropertyQName", reason)
}

impl Exchange {
    fn property(&self, name: &QName) -> Result<Option<Vec<Xml>>, Gone> {
        Ok(match self.address {
            Address::Broker => self.core.broker_property(name, |topic| {
                let has =
                    |right| topic.destination().is_ok_and(|one| self.permit(right, &one).is_ok());
                has(Right::View) || has(Right::Receive)
            }),
            Address::Factory => self.core.factory_property(name),
            _ => self.core.resource_property(&*self.lasting_entry()?.stored()?, name),
        })
    }

    /// Any resource, but not by the address that its publisher posts to.
    fn lasting_entry(&self) -> Result<Arc<Entry>, Gone> {
        use Collection::*;
        match self.address {
            Address::Service(..) => self.core.resources.find(&self.address),
            _ => {
                self.entry_in(&[Subscriptions, PullPoints, Registrations, Publishers, Subscribers])
            }
        }
    }

    pub(super) fn get_properties(
        &self,
        operation: Operation,
        names: Vec<Result<QName, String>>,
    ) -> Result<Xml, Failure> {
        /// A request could otherwise ask for a large property hundreds of times.
        const MOST_BYTES: usize = 32 << 20;
        let (mut values, mut bytes) = (Vec::new(), 0);
        for name in names {
            let own = name.as_ref().ok().map(|name| self.property(name)).transpose()?.flatten();
            let own = own.ok_or_else(|| unknown_property(operation.edition, name))?;
            bytes += own.iter().map(|value| value.as_str().len()).sum::<usize>();
            if bytes > MOST_BYTES {
                return Err(Fault::sender(format!(
                    "the properties pass the limit of {MOST_BYTES} bytes; ask for fewer"
                ))
                .into());
            }
            values.extend(own);
        }
        Ok(operation.response(|w| w.each(&values, |w, value| w.xml(value))))
    }

    pub(super) async fn set_properties(
        &self,
        operation: Operation,
        changes: Vec<PropertyChange>,
    ) -> Result<(), Failure> {
        let (edition, service) = (operation.edition, self.service());
        for change in &changes {
            let name = change.property().ok_or_else(|| {
                invalid_change(edition, "a change holds elements of one name".into())
            })?;
            if service.is_some_and(|service| service.is_writable(&name)) {
                continue;
            }
            return Err(Failure::Fault(match self.property(&name)? {
                Some(_) => change_fault(
                    edition,
                    ["UnableToModifyResourceProperty"; 2],
                    Fault::sender(format!("{name} is read-only")),
                ),
                None => unknown_property(edition, Ok(name)),
            }));
        }
        if service.is_none() {
            return Ok(());
        }
        match self.core.change_properties(&self.lasting_entry()?, |_| Ok(changes)).await {
            Err(Failure::Fault(fault)) => {
                Err(change_fault(edition, ["SetResourcePropertyRequestFailed"; 2], fault).into())
            }
            changed => changed,
        }
    }

    /// The resource that one of the lifetime operations may end. A service's own is not a client's to end.
    fn mortal_entry(&self, operation: Operation) -> Result<Arc<Entry>, Failure> {
        Ok(match (operation.name, &self.address) {
            ("Renew" | "Unsubscribe", _) => {
                self.entry_in(&[Collection::Subscriptions, Collection::Subscribers])?
            }
            ("DestroyPullPoint", _) => self.entry_in(&[Collection::PullPoints])?,
            ("DestroyRegistration", _) => self.entry_in(&[Collection::Registrations])?,
            (_, Address::Service(_, None)) => {
                return Err(Fault::sender("a service lasts as long as its server").into());
            }
            _ => self.lasting_entry()?,
        })
    }

    pub(super) async fn set_time(
        &self,
        operation: Operation,
        asked: Asked,
    ) -> Result<Xml, Failure> {
        let (entry, is_renewal) = (self.mortal_entry(operation)?, operation.name == "Renew");
        let time = match is_renewal {
            true => acceptable(asked, operation.edition, "UnacceptableTerminationTime")?,
            // Here a time in the past destroys the resource.
            false => asked.map_err(|why| {
                operation.edition.fault(Family::Lifetime, "TerminationTimeChangeRejected", why)
            })?,
        };
        let set = |stored: &mut Stored| {
            self.check_still_here(stored)?;
            stored.terminates = time;
            Ok(())
        };
        self.core.change(&entry, set).await?;
        let name = if is_renewal { "w:TerminationTime" } else { "w:NewTerminationTime" };
        Ok(operation.response(|w| {
            w.open(name).text_or_nil(time).close().leaf("w:CurrentTime", Time::now())
        }))
    }

    /// Fails if another subscriber has taken over since the address was looked up.
    pub(super) fn check_still_here(&self, stored: &Stored) -> Result<(), Gone> {
        match &self.address {
            Address::Resource(Collection::Subscribers, id) if !stored.aliases().contains(id) => {
                Err(Gone("another subscriber has taken over the subscription".into()))
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn end(&self, operation: Operation) -> Result<(), Failure> {
        let (entry, is_here) = (self.mortal_entry(operation)?, |stored: &Stored| {
            self.check_still_here(stored).is_ok()
        });
        match operation.name {
            "Unsubscribe" => self.core.remove_if(&entry, is_here, None).await,
            _ => self.core.destroy_if(&entry, is_here).await,
        }
    }
}
