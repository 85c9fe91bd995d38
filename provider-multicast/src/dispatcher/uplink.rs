//! Sending by way of a relay: another peer takes every send, and routes it as its own.

use jms_core::backend::{Outgoing, SessionId};
use jms_core::{Destination, Envelope, PropertyValue, Result, Subscription};
use jms_engine::hosting::{HostedQueue, QueueKey, QueueRole, Route};

use super::{Dispatcher, read_note};
use crate::wire::{ConnectionNo, Id, Interest, Request, to_bytes};

const RELAY: &str = "keeper";
/// Tells the relay who sent a message, for no-local subscriptions. The relay takes it off.
const SENDER_PROPERTY: &str = "JMS_ViaSender";

pub(super) struct Uplink {
    name: String,
    /// The store that has been sent messages. Another of the same name could not tell a repeat.
    pub(super) relay: Option<Id>,
}

impl Dispatcher {
    /// Messages that an earlier run left for a relay go to it, even if this run has none.
    pub(super) fn restore_uplink(&mut self) -> Result<()> {
        let queues = self.engine.queue_summaries();
        let left = queues.into_iter().find(|queue| {
            queue.messages > 0 && queue.hosted.is_some_and(|(key, _)| key == Id::UPLINK.0)
        });
        let left_for = left.and_then(|queue| queue.name);
        if left_for.is_none() {
            self.with_engine(|engine| {
                engine.close_queue(Id::UPLINK.0);
                engine.put_note(RELAY, None);
            });
        }
        let Some(name) = self.settings.via.clone().or(left_for.clone()) else { return Ok(()) };
        if let Some(earlier) = left_for.filter(|earlier| *earlier != name) {
            return Err(jms_core::Error::new(
                jms_core::ErrorKind::InvalidConfiguration,
                format!(
                    "the directory still has messages for the relay {earlier:?}; keep via={earlier} until they have gone"
                ),
            ));
        }
        let queue = HostedQueue {
            key: Id::UPLINK.0,
            role: QueueRole::Uplink,
            destination: Destination::topic(">")?,
            kind: Subscription::Durable { name: name.clone(), no_local: false },
            client_id: None,
            connection: None,
            selector: None,
        };
        let is_in_use = self.settings.via.is_some();
        self.with_engine(|engine| {
            engine.open_queue(queue);
            if is_in_use {
                engine.send_all_to(Id::UPLINK.0);
            }
        });
        let relay = self.engine.notes(RELAY).next().map(|(_, note)| read_note(note)).transpose()?;
        self.uplink = Some(Uplink { name, relay });
        Ok(())
    }

    /// Asks the relay for credit, if it is linked.
    pub(super) fn find_relay(&mut self) {
        let Some(uplink) = &mut self.uplink else { return };
        let is_it = |identity: &crate::wire::Identity| match uplink.relay {
            Some(relay) => identity.store == relay,
            None => identity.name.as_ref() == Some(&uplink.name),
        };
        let Some((&link, relay)) =
            self.neighbours.iter().find(|(_, one)| one.is_synced && is_it(&one.identity))
        else {
            return;
        };
        let store = relay.identity.store;
        if uplink.relay.replace(store).is_none() {
            self.with_engine(|engine| engine.put_note(RELAY, Some(&to_bytes(&store))));
        }
        self.after_sync(move |this, synced| {
            synced.into_iter().for_each(|_| this.tell(link, Request::Relay))
        });
    }

    pub(super) fn forget_relay(&mut self, store: Id) {
        if self
            .uplink
            .as_mut()
            .and_then(|uplink| uplink.relay.take_if(|one| *one == store))
            .is_some()
        {
            self.with_engine(|engine| engine.put_note(RELAY, None));
            self.find_relay();
        }
    }

    pub(super) fn name_sender_for_relay(
        &mut self,
        from: ConnectionNo,
        outgoing: &mut Outgoing,
    ) -> Result<()> {
        let headers = outgoing.envelope.headers();
        if self.settings.via.is_some() && !headers.destination.is_temporary() {
            let client_id = self.connection(from)?.client_id.as_deref().unwrap_or_default();
            let mut message = outgoing.envelope.message().clone();
            message.set_property(SENDER_PROPERTY, format!("{} {client_id}", from.0))?;
            outgoing.envelope = Envelope::new(headers.clone(), message);
        }
        Ok(())
    }

    /// Gives the message back if there is no room for it yet.
    pub(super) fn route_as_relay(
        &mut self,
        origin: Id,
        session: SessionId,
        named: Envelope,
    ) -> Result<(), Envelope> {
        let (headers, mut message) = (named.headers().clone(), named.message().clone());
        if headers.destination.is_temporary() || headers.destination.is_wildcard() {
            return Ok(());
        }
        let sender = match message.remove_property(SENDER_PROPERTY) {
            Some(PropertyValue::String(sender)) => sender,
            _ => Default::default(),
        };
        let (connection, client_id) = sender.split_once(' ').unwrap_or_default();
        let connection = connection.parse().ok().map(ConnectionNo);
        let interests = self
            .link_to(origin)
            .and_then(|link| self.neighbours.get(&link))
            .map(|neighbour| &neighbour.interests);
        let is_senders_own = |key: QueueKey| match interests.and_then(|all| all.get(&Id(key))) {
            Some(Interest::Subscriber { no_local, .. }) => {
                no_local.is_some() && *no_local == connection
            }
            _ => self
                .registry
                .live
                .get(&Id(key))
                .is_some_and(|one| one.terms.client_id.as_deref() == Some(client_id)),
        };
        let (taken, replies) = self.engine.step(self.now.into(), |engine| {
            engine.take_in(
                self.own_connection,
                session,
                Envelope::new(headers, message),
                Route::AsSent(&is_senders_own),
            )
        });
        replies.send();
        taken.map_err(|_| named)
    }
}
