//! Sending what a request has brought.

use std::time::Duration;

use bytes::Bytes;
use jms_core::property_names::USER_ID;
use jms_core::{Capability, Destination, Message, MessageId, Result, SendOptions, async_trait};
use serde::{Deserialize, Serialize};

use super::address::{Address, Collection};
use super::dispatch::Failure;
use super::mapping::{PRIVATE, WITHHELD, to_message, topic_destination};
use super::store::Change;
use super::stored::Stored;
use super::{Core, pull};
use crate::sequences::SequenceStore;
use crate::soap::Fault;
use crate::wsn::{Notification, Payload};

/// How long a repeat is recognised by its key.
const REPEAT_WINDOW: Duration = Duration::from_secs(3600);

/// One message to send. It is stored as it is while it waits for its turn in a sequence.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Publication {
    /// With a key, it is dropped if it repeats another.
    Topic {
        notification: Notification,
        key: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        user: Option<String>,
    },
    Text {
        topic: Destination,
        text: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        user: Option<String>,
    },
    PullPoint {
        id: String,
        notification: Notification,
        key: Option<String>,
    },
    Resource {
        id: String,
        notification: Notification,
    },
}

impl Publication {
    pub(super) fn destination(&self) -> Result<Destination> {
        match self {
            Self::Topic { notification, .. } => {
                topic_destination(notification.topic.as_ref(), None)
            }
            Self::Text { topic, .. } => Ok(topic.clone()),
            Self::PullPoint { id, .. } => pull::queue_of(id),
            Self::Resource { id, notification } => {
                topic_destination(notification.topic.as_ref(), Some(id))
            }
        }
    }
}

fn sent_by(user: Option<String>, message: Message) -> Result<Message> {
    user.into_iter().try_fold(message, |message, user| message.with_property(USER_ID, user))
}

impl Core {
    /// Sends and changes records, all or nothing. `producer` is the state of the resource that
    /// notifies, if one does.
    pub(super) async fn publish(
        &self,
        publications: Vec<Publication>,
        changes: Vec<Change>,
        producer: Option<&Stored>,
    ) -> Result<Option<MessageId>, Fault> {
        let (mut sends, mut latest, mut pull_point) = (Vec::new(), Vec::new(), None);
        for publication in publications {
            let destination = publication.destination()?;
            let mut options = SendOptions::new().to(&destination);
            if let Publication::Topic { key: Some(key), .. }
            | Publication::PullPoint { key: Some(key), .. } = &publication
                && self.store.offers(Capability::DuplicateDetection)
            {
                options = options.dedup_key(key, REPEAT_WINDOW);
            }
            let message = match publication {
                Publication::Text { text, user, .. } => {
                    latest.push((destination, None, Payload::Text(text.clone())));
                    sent_by(user, Message::text(text))?
                }
                Publication::Topic { mut notification, user, .. } => {
                    latest.extend(
                        notification
                            .topic
                            .clone()
                            .map(|topic| (destination, Some(topic), notification.payload.clone())),
                    );
                    // That is the publisher's own subscription, which is nobody else's to end.
                    notification.subscription = None;
                    sent_by(user, to_message(notification)?)?
                }
                Publication::PullPoint { id, notification, .. } => {
                    if pull_point.is_none() {
                        let entry =
                            self.resources.find(&Address::Resource(Collection::PullPoints, id));
                        let entry = entry.map_err(|gone| Failure::from(gone).into_fault(None))?;
                        self.check_room_in(&entry).await?;
                        pull_point = Some(entry);
                    }
                    to_message(notification)?
                }
                Publication::Resource { id, notification } => {
                    latest.push((
                        destination,
                        notification.topic.clone(),
                        notification.payload.clone(),
                    ));
                    let mut message = to_message(notification)?.with_property(PRIVATE, true)?;
                    if let Some(withheld) = self.withheld_from(&id, producer).await {
                        message.set_property(WITHHELD, withheld)?;
                    }
                    message
                }
            };
            sends.push((message, options));
        }
        let last = self.store.write(sends, changes).await?;
        latest.into_iter().for_each(|(destination, topic, payload)| {
            self.current.note_published(&destination, topic, payload)
        });
        // It was destroyed meanwhile, and nobody else will empty its queue.
        if let Some(entry) = pull_point
            && entry.has_ended().await
        {
            self.empty_pull_point(&entry.id).await?;
        }
        Ok(last)
    }
}

/// The server as the store of reliable sequences.
pub(super) struct Publisher<'a>(pub(super) &'a Core);

#[async_trait]
impl SequenceStore for Publisher<'_> {
    type Item = Publication;
    type Receipt = Option<MessageId>;

    async fn read(&self, key: &str) -> Result<Option<Bytes>, Fault> {
        Ok(self.0.store.read(key).await?)
    }

    async fn commit(
        &self,
        items: Vec<Publication>,
        changes: Vec<Change>,
    ) -> Result<Self::Receipt, Fault> {
        if items.len() > 1 && !self.0.store.offers(Capability::Transactions) {
            return Err(Fault::sender(
                "the provider has no transactions; send one message in each Notify",
            ));
        }
        self.0.publish(items, changes, None).await
    }

    async fn may_hold(&self, items: &[Publication]) -> Result<bool, Fault> {
        for item in items {
            self.0.store.check_target(&item.destination()?).await?;
        }
        // A pull point can be gone by the time that their turn comes.
        Ok(!items.iter().any(|item| matches!(item, Publication::PullPoint { .. })))
    }
}
