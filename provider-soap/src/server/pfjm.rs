//! The factory, publisher and subscriber of PFJM WS.

use jms_core::{Destination, MessageId};
use jms_net::admission::Right;

use super::address::{Address, Collection};
use super::dispatch::{Exchange, Failure};
use super::publishing::Publication;
use super::request::Pfjm;
use super::resources::Gone;
use super::stored::{Kind, Stored, Subscriber};
use crate::inbound::Reply;
use crate::pfjm::NAMESPACE;
use crate::soap::{Addressing, Fault};
use crate::support::{excerpt, hashed_id, random_id};
use crate::wsn::Callback;
use crate::xml::Writer;

const LONGEST_NAME_BYTES: usize = 1024;

fn response(operation: &str, content: impl FnOnce(&mut Writer) -> &mut Writer) -> Reply {
    let body = Writer::build(|w| {
        w.open_in(&["p:", operation, "Response"].concat(), NAMESPACE).with(content)
    });
    Reply::new([NAMESPACE, "/", operation, "Response"].concat(), body)
}

/// A repeat in a reliable sequence, and a message that waits for its turn there, have no id.
pub(super) fn published(id: Option<MessageId>) -> Reply {
    response("publish", |w| w.each(id, |w, id| w.leaf("p:messageId", id)))
}

impl Exchange {
    pub(super) fn text_publication(&self, text: String) -> Result<Publication, Failure> {
        match &self.entry_in(&[Collection::Publishers])?.stored()?.kind {
            Kind::Publisher { topic } => {
                Ok(Publication::Text { topic: topic.clone(), text, user: None })
            }
            _ => Err(Gone("this is no publisher".into()).into()),
        }
    }

    pub(super) async fn pfjm(&self, asked: Pfjm) -> Result<Reply, Failure> {
        let is_factory = self.address == Address::Factory;
        match asked {
            Pfjm::CreatePublisher { topic } if is_factory => {
                self.create_publisher(Destination::topic(topic)?).await
            }
            Pfjm::CreateSubscriber { topic, name } if is_factory => {
                self.create_subscriber(Destination::topic(topic)?, name).await
            }
            Pfjm::Subscribe(callback) => self.start_callbacks(*callback).await,
            Pfjm::Unsubscribe => {
                let entry = self.entry_in(&[Collection::Subscribers])?;
                let _naming = self.core.resources.naming.lock().await;
                self.check_still_here(&*entry.stored()?)?;
                self.core
                    .remove_if(&entry, |_| true, None)
                    .await
                    .map(|()| response("unsubscribe", |w| w))
            }
            _ => Err(self.unsupported("this operation of /factory").into()),
        }
    }

    async fn create_publisher(&self, topic: Destination) -> Result<Reply, Failure> {
        self.permit(Right::Send, &topic)?;
        self.core.store.check_target(&topic).await?;
        let id = random_id()?;
        self.core
            .create(
                &id,
                Stored::new(&self.caller.client, &self.base, None, Kind::Publisher { topic }),
            )
            .await?;
        let reference = Collection::Publishers.endpoint(&self.base, &id);
        Ok(response("createJMSPublisherService", |w| {
            reference.write(w.open("p:publisherReference"), Addressing::W3c)
        }))
    }

    async fn create_subscriber(&self, topic: Destination, name: String) -> Result<Reply, Failure> {
        if !(1..=LONGEST_NAME_BYTES).contains(&name.len()) {
            return Err(Fault::sender(format!(
                "a subscriptionName has 1 to {LONGEST_NAME_BYTES} bytes"
            ))
            .into());
        }
        self.permit(Right::Receive, &topic)?;
        let (core, address) = (&self.core, random_id()?);
        let id = hashed_id(&["subscriber", self.caller.user.as_deref().unwrap_or_default(), &name]);
        let subscriber = Subscriber { name, topic, address: Some(address.clone()), callback: None };
        let fresh = Stored::new(
            &self.caller.client,
            &self.base,
            None,
            Kind::Subscriber(Box::new(subscriber.clone())),
        );

        let _naming = core.resources.naming.lock().await;
        let take_over = |stored: &mut Stored| match &stored.kind {
            Kind::Subscriber(old) if old.topic == subscriber.topic => {
                (stored.kind, stored.base, stored.terminates) =
                    (fresh.kind.clone(), fresh.base.clone(), None);
                Ok(())
            }
            Kind::Subscriber(old) => Err(Failure::Fault(Fault::sender(format!(
                "the subscription {} is to the topic {}; unsubscribe it first, which discards what it holds",
                excerpt(&old.name),
                excerpt(old.topic.name())
            )))),
            _ => Err(Gone(String::new()).into()),
        };
        let resumed = match core.resources.get(&id) {
            Some(entry) => core.change(&entry, take_over).await,
            None => Err(Gone(String::new()).into()),
        };
        let is_resumed = match resumed {
            Err(Failure::Gone(_)) => core.create(&id, fresh).await.map(|_| false)?,
            resumed => resumed.map(|()| true)?,
        };
        let reference = Collection::Subscribers.endpoint(&self.base, &address);
        Ok(response("createJMSSubscriberService", |w| {
            reference
                .write(w.open("p:subscriberReference"), Addressing::W3c)
                .close()
                .leaf("p:resumed", is_resumed)
        }))
    }

    async fn start_callbacks(&self, callback: Callback) -> Result<Reply, Failure> {
        let entry = self.entry_in(&[Collection::Subscribers])?;
        self.check_callback(&callback).await?;
        let start = |stored: &mut Stored| {
            self.check_still_here(stored)?;
            if let Kind::Subscriber(subscriber) = &mut stored.kind {
                subscriber.callback = Some(callback);
            }
            Ok(())
        };
        self.core.change(&entry, start).await.map(|()| response("subscribe", |w| w))
    }
}
