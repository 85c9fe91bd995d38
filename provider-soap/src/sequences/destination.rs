//! What each request does to its sequence, and what it is answered.

use super::state::{Accepted, Sequence, SequenceStore, Sequences, Turn};
use crate::inbound::{Caller, Front, Head, Reply};
use crate::reliable::Reliability;
use crate::reliable::replies::{
    GroupReply, about, acknowledgement, group_fault, group_response, protocol_fault, sequence_fault,
};
use crate::reliable::requests::{Control, Headers, Name, Pattern, Place};
use crate::soap::{Addressing, Blame, Endpoint, Fault, Outgoing, SoapVersion};
use crate::support::{hashed_id, random_id, uuid_of};
use crate::xml::time::{Time, duration_text};
use crate::xml::{Writer, Xml};

/// One request's view of the sequences.
pub(crate) struct Context<'a, K> {
    sequences: &'a Sequences,
    store: &'a K,
    front: &'a Front,
    caller: &'a Caller,
    soap: SoapVersion,
    addressing: Option<Addressing>,
}

/// What became of a message.
pub(crate) struct Arrival<R> {
    /// Present if this very request delivered it.
    pub(crate) receipt: Option<R>,
    /// False if it has to be sent again.
    pub(crate) is_acknowledged: bool,
    /// The acknowledgements, with no body.
    pub(crate) reply: Reply,
}

impl<'a, K: SequenceStore> Context<'a, K> {
    pub(crate) fn new(
        sequences: &'a Sequences,
        store: &'a K,
        front: &'a Front,
        caller: &'a Caller,
        head: &Head,
    ) -> Self {
        Self {
            sequences,
            store,
            front,
            caller,
            soap: head.version,
            addressing: head.routing.version,
        }
    }

    /// A sender picks the name of a group, so each user has names of their own.
    fn key(&self, name: &Name) -> String {
        let parts =
            [name.protocol.namespace(), self.caller.user.as_deref().unwrap_or_default(), &name.id];
        format!("{}{}", Sequences::PREFIX, hashed_id(&parts))
    }

    async fn known(&self, name: &Name) -> Result<Turn<'_, K>, Fault> {
        let turn = self.sequences.turn(self.store, self.key(name), None).await?;
        let reason = "the sequence is not known; it has ended, or was never created";
        turn.ok_or_else(|| sequence_fault(name, self.soap, "UnknownSequence", reason))
    }

    async fn begin(&self, name: &Name, fresh: Sequence) -> Result<Turn<'_, K>, Fault> {
        let key = self.key(name);
        if !self.sequences.has(&key) {
            self.sequences.add(&key, self.sequences.quota.take(&self.caller.client)?);
        }
        let turn = self.sequences.turn(self.store, key, Some(fresh)).await?;
        turn.ok_or_else(|| Fault::receiver("the group has just been forgotten; send again"))
    }

    pub(crate) async fn control(&self, control: Control) -> Result<Reply, Fault> {
        let (name, state, response) = match control {
            Control::Create { protocol, acks_to, expires } => {
                let created = self.create(protocol, acks_to, expires).await;
                return created
                    .map_err(|fault| protocol_fault(protocol, "CreateSequenceRefused", fault));
            }
            Control::Close(name) => {
                let mut turn = self.known(&name).await?;
                turn.close().await?;
                (name, turn.state, "CloseSequenceResponse")
            }
            Control::Terminate(name) => {
                let state = self.known(&name).await?.end().await?;
                (name, state, "TerminateSequenceResponse")
            }
        };
        if name.protocol == Reliability::ReliableMessaging2005 {
            return Ok(Reply::default());
        }
        let body = Writer::build(|w| about(w, &["wsrm:", response].concat(), &name));
        let headers = vec![acknowledgement(&name, &state.acknowledged(), true)];
        Ok(Reply { action: name.protocol.action(response), headers, body: Some(body) })
    }

    /// An Offer is declined, since no reply of ours needs repeating.
    async fn create(
        &self,
        protocol: Reliability,
        acks_to: Endpoint,
        expires: Option<Time>,
    ) -> Result<Reply, Fault> {
        let (name, mut state) = (
            Name { protocol, id: uuid_of(&random_id()?) },
            Sequence::new(protocol, &self.caller.client),
        );
        if !acks_to.is_anonymous() {
            self.front.check_callback(&acks_to).await?;
            state.acks_to = Some(acks_to);
        }
        state.expires = expires;
        self.begin(&name, state.clone()).await?.store(state, Vec::new(), None).await?;
        let body = Writer::build(|w| {
            about(w, "wsrm:CreateSequenceResponse", &name)
                .each(expires, |w, time| {
                    w.leaf("wsrm:Expires", duration_text(Time::now().until(time)))
                })
                .when(protocol == Reliability::ReliableMessaging, |w| {
                    w.leaf("wsrm:IncompleteSequenceBehavior", "NoDiscard")
                })
        });
        Ok(Reply::new(protocol.action("CreateSequenceResponse"), body))
    }

    /// Delivers `items`, in their turn if they are numbered, and answers the inquiries.
    pub(crate) async fn receive(
        &self,
        headers: &Headers,
        items: Vec<K::Item>,
    ) -> Result<Arrival<K::Receipt>, Fault> {
        let mut states = Vec::new();
        let numbered = headers.place.as_ref().map(|place| &place.sequence);
        // First, so that a fault here has delivered nothing.
        for name in headers.inquiries.iter().filter(|name| Some(*name) != numbered) {
            match self.known(name).await {
                Ok(turn) => states.push((name, turn.state)),
                Err(fault)
                    if name.protocol == Reliability::WsReliability && fault.0.subcode.is_some() => {
                }
                Err(fault) => return Err(fault),
            }
        }
        let (receipt, is_acknowledged) = match &headers.place {
            None if items.is_empty() => (None, true),
            None => (Some(self.store.commit(items, Vec::new()).await?), true),
            Some(place) => {
                let (receipt, state) = self.accept(place, items).await?;
                let is_acknowledged = state.acknowledged().contains(place.number);
                states.push((&place.sequence, state));
                (receipt, is_acknowledged)
            }
        };
        Ok(Arrival { receipt, is_acknowledged, reply: self.acknowledge(&states, &headers.pattern) })
    }

    async fn accept(
        &self,
        place: &Place,
        items: Vec<K::Item>,
    ) -> Result<(Option<K::Receipt>, Sequence), Fault> {
        let (name, is_group) =
            (&place.sequence, place.sequence.protocol == Reliability::WsReliability);
        let accepted = async {
            let mut turn = if is_group {
                let mut fresh = Sequence::new(name.protocol, &self.caller.client);
                fresh.is_alone = place.is_alone;
                self.begin(name, fresh).await?
            } else {
                self.known(name).await?
            };
            let accepted = turn.accept(place, items).await?;
            if let Err(fault) = turn.deliver_held().await {
                tracing::warn!(%fault, "a held message cannot be delivered yet");
            }
            Ok::<_, Fault>((accepted, turn.state))
        };
        let closed = "the sequence takes no more messages";
        match accepted.await {
            Ok((Accepted::Delivered(receipt), state)) => Ok((Some(receipt), state)),
            Ok((Accepted::NotNow, state)) => Ok((None, state)),
            Ok((Accepted::Expired(fault), _)) => Err(fault),
            Ok((Accepted::Closed, _)) if is_group => {
                Err(group_fault(place, "InvalidMessageParameters", Fault::sender(closed)))
            }
            Ok((Accepted::Closed, state)) => {
                let code = if state.is_closed { "SequenceClosed" } else { "SequenceTerminated" };
                let fault = sequence_fault(name, self.soap, code, closed);
                Err(fault.with_header(acknowledgement(
                    name,
                    &state.acknowledged(),
                    state.is_closed,
                )))
            }
            Err(fault) if is_group && fault.0.blame == Blame::Sender => {
                Err(group_fault(place, "PermanentProcessingFailure", fault))
            }
            Err(fault) if is_group => Err(group_fault(place, "MessageProcessingFailure", fault)),
            Err(fault) => Err(fault),
        }
    }

    fn acknowledge(&self, states: &[(&Name, Sequence)], pattern: &Pattern) -> Reply {
        let (mut reply, mut groups) = (Reply::default(), Vec::new());
        let mut send = |to: Option<&Endpoint>, action: String, header: Xml| match to {
            Some(endpoint) => self.front.post_aside(Outgoing {
                version: self.soap,
                addressing: self.addressing,
                action,
                to: Some(endpoint.clone()),
                headers: vec![header],
                ..Outgoing::default()
            }),
            None => {
                reply.action = action;
                reply.headers.push(header);
            }
        };
        for (name, state) in states {
            if name.protocol == Reliability::WsReliability {
                groups.push(GroupReply {
                    group: name,
                    is_alone: state.is_alone,
                    runs: state.delivered.runs(),
                    fault: None,
                });
            } else {
                let header = acknowledgement(name, &state.acknowledged(), state.is_closed);
                send(
                    state.acks_to.as_ref(),
                    name.protocol.action("SequenceAcknowledgement"),
                    header,
                );
            }
        }
        let action = || Reliability::WsReliability.action("Response");
        match (group_response(&groups), pattern) {
            (Some(header), Pattern::Response) => send(None, action(), header),
            (Some(header), Pattern::Callback(endpoint)) => send(Some(endpoint), action(), header),
            (None, _) | (_, Pattern::Poll) => {}
        }
        reply
    }
}
