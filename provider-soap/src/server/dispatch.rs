//! Which operation each address has.

use std::sync::Arc;

use super::Core;
use super::address::{Address, Collection};
use super::publishing::{Publication, Publisher};
use super::request::{Pfjm, Request, Standard};
use super::resources::{Entry, Gone};
use crate::inbound::{Caller, Head, Reply, Socket};
use crate::sequences::Context;
use crate::soap::{Addressing, Fault};
use crate::support::{excerpt, hashed_id};
use crate::wsn::{Edition, Family, Notification, Operation};
use crate::xml::{Writer, Xml};

/// One admitted request.
#[derive(Clone)]
pub(super) struct Exchange {
    pub(super) core: Arc<Core>,
    pub(super) address: Address,
    /// What the references in the reply begin with.
    pub(super) base: String,
    pub(super) head: Head,
    pub(super) caller: Caller,
    pub(super) socket: Socket,
}

/// Why an operation failed.
pub(super) enum Failure {
    Fault(Fault),
    /// The address has no resource that takes it.
    Gone(Gone),
}

impl<T: Into<Fault>> From<T> for Failure {
    fn from(fault: T) -> Self {
        Self::Fault(fault.into())
    }
}

impl From<Gone> for Failure {
    fn from(gone: Gone) -> Self {
        Self::Gone(gone)
    }
}

impl Failure {
    /// The draft has a ResourceUnknownFault in the namespace of each operation.
    pub(super) fn into_fault(self, operation: Option<Operation>) -> Fault {
        match (self, operation) {
            (Self::Fault(fault), Some(operation)) => operation.failed(fault),
            (Self::Fault(fault), None) => fault,
            (Self::Gone(Gone(reason)), Some(Operation { edition: Edition::Draft, family, .. })) => {
                Edition::Draft.fault(family, "ResourceUnknown", reason)
            }
            (Self::Gone(Gone(reason)), _) => {
                Edition::Standard.fault(Family::Resource, "ResourceUnknown", reason)
            }
        }
    }
}

impl Exchange {
    pub(super) async fn carry_out(&self, request: Request) -> Result<Reply, Fault> {
        let unspecific = |failure: Failure| failure.into_fault(None);
        let is_reliable = !self.head.reliable.is_empty() || matches!(request, Request::Control(_));
        if is_reliable && !self.core.store.is_atomic() {
            let reason = "reliable messaging needs a provider with transactions and keyed records";
            return Err(Fault::sender(reason));
        }
        self.permit_use_of(&self.address)?;
        let store = Publisher(&self.core);
        let sequences =
            Context::new(&self.core.sequences, &store, &self.core.front, &self.caller, &self.head);
        match request {
            Request::Notify(notifications) => {
                let publications =
                    self.signed(self.publications(notifications).map_err(unspecific)?)?;
                Ok(sequences.receive(&self.head.reliable, publications).await?.reply)
            }
            Request::Pfjm(Pfjm::Publish(text)) => {
                let only = self.signed(vec![self.text_publication(text).map_err(unspecific)?])?;
                let arrival = sequences.receive(&self.head.reliable, only).await?;
                if !arrival.is_acknowledged {
                    let fault = Fault::receiver(
                        "an earlier message of the sequence is missing; send both again",
                    );
                    return Err(arrival.reply.headers.into_iter().fold(fault, Fault::with_header));
                }
                Ok(Reply {
                    headers: arrival.reply.headers,
                    ..super::pfjm::published(arrival.receipt.flatten())
                })
            }
            Request::Empty if is_reliable => {
                Ok(sequences.receive(&self.head.reliable, Vec::new()).await?.reply)
            }
            Request::Empty => Err(Fault::sender("the Body is empty")),
            _ if self.head.reliable.is_numbered() => {
                Err(Fault::sender("only Notify and publish can be sent in a reliable sequence"))
            }
            Request::Control(control) => sequences.control(control).await,
            Request::Standard(operation, asked) => {
                let body = self
                    .standard(operation, asked)
                    .await
                    .map_err(|failure| failure.into_fault(Some(operation)))?;
                Ok(Reply::new(self.response_action(operation), body))
            }
            Request::Pfjm(asked) => self.pfjm(asked).await.map_err(unspecific),
            Request::Link(asked) if self.address == Address::Link => self.link(asked).await,
            Request::Link(_) => Err(self.unsupported("this operation of /jms")),
            Request::Other(request) => self.call_service(request).await.map_err(unspecific),
        }
    }

    pub(super) fn unsupported(&self, operation: &str) -> Fault {
        let addressing = self.head.routing.version.unwrap_or(Addressing::W3c).namespace();
        Fault::sender(format!("this address does not offer {operation}"))
            .with_subcode(addressing, "ActionNotSupported")
            .with_action(format!("{addressing}/fault"))
    }

    pub(super) fn unsupported_request(&self, request: &Xml) -> Fault {
        self.unsupported(&format!("the operation {}", excerpt(&request.name().to_string())))
    }

    /// Some operations are in two port types, so the request's own action says which.
    fn response_action(&self, operation: Operation) -> String {
        let stem =
            self.head.routing.action.as_deref().and_then(|action| action.strip_suffix("Request"));
        match stem.filter(|stem| stem.ends_with(operation.name)) {
            Some(stem) => format!("{stem}Response"),
            None => operation.action(true),
        }
    }

    /// The resource at the request's address, if that is in one of these collections.
    pub(super) fn entry_in(&self, collections: &[Collection]) -> Result<Arc<Entry>, Gone> {
        match &self.address {
            Address::Resource(collection, _) if collections.contains(collection) => {
                self.core.resources.find(&self.address)
            }
            _ => Err(Gone("the operation needs the address of another kind of resource".into())),
        }
    }

    fn publications(&self, notifications: Vec<Notification>) -> Result<Vec<Publication>, Failure> {
        let all = notifications.into_iter();
        Ok(match &self.address {
            Address::Broker => all
                .map(|notification| Publication::Topic { notification, key: None, user: None })
                .collect(),
            Address::Resource(Collection::Demand, token) => {
                self.core.resources.find(&self.address)?;
                // A publisher that repeats a Notify whose answer was lost gives it the same id.
                let key = |index: usize| {
                    Some(hashed_id(&[
                        token,
                        self.head.routing.message_id.as_ref()?,
                        &index.to_string(),
                    ]))
                };
                all.enumerate()
                    .map(|(index, notification)| Publication::Topic {
                        notification,
                        key: key(index),
                        user: None,
                    })
                    .collect()
            }
            Address::Resource(Collection::PullPoints, id) => all
                .map(|notification| Publication::PullPoint {
                    id: id.clone(),
                    notification,
                    key: None,
                })
                .collect(),
            _ => return Err(self.unsupported("Notify").into()),
        })
    }

    async fn standard(&self, operation: Operation, asked: Standard) -> Result<Xml, Failure> {
        let (is_broker, nothing) =
            (self.address == Address::Broker, || operation.response(|w: &mut Writer| w));
        match asked {
            Standard::Subscribe(terms, termination) => {
                self.subscribe(operation, *terms, termination).await
            }
            Standard::GetCurrentMessage(topic) => self.current_message(operation, &topic),
            Standard::Pause(is_paused) => self.pause(is_paused).await.map(|()| nothing()),
            Standard::CreatePullPoint if is_broker => self.create_pull_point(operation).await,
            Standard::RegisterPublisher(asked) if is_broker => {
                self.register_publisher(operation, *asked).await
            }
            Standard::CreatePullPoint | Standard::RegisterPublisher(_) => {
                Err(self.unsupported(operation.name).into())
            }
            Standard::GetMessages(most) => self.get_messages(operation, most).await,
            Standard::GetProperties(names) => self.get_properties(operation, names),
            Standard::SetProperties(changes) => {
                self.set_properties(operation, changes).await.map(|()| nothing())
            }
            Standard::SetTime(time) => self.set_time(operation, time).await,
            Standard::End => self.end(operation).await.map(|()| nothing()),
        }
    }
}
