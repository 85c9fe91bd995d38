//! The peers that this one is linked with: how each comes and goes, and where its frames lead.

use std::collections::BTreeMap;

use jms_core::backend::Command;
use jms_core::{ConnectionEvent, PeerInfo, Result};

use super::{Dispatcher, Job, intake, requests, serving};
use crate::carrier::Gauge;
use crate::wire::{
    ConsumerNo, Fact, Frame, Id, Identity, Interest, LinkNo, Notice, Request, Response,
};

/// Past this backlog, a link is given no more messages until it has drained.
const CONGESTED_BYTES: usize = 4 << 20;
/// A bound on what one peer can make another remember for it, other than messages.
const MOST_WEIGHT: u64 = 128 << 20;
const MOST_UNANSWERED: usize = 1 << 18;

pub(super) struct Neighbour {
    pub(super) identity: Identity,
    /// Whether it has said all that it had to when the link began.
    pub(super) is_synced: bool,
    pub(super) gauge: Gauge,
    pub(super) interests: BTreeMap<Id, Interest>,
    pub(super) remotes: serving::RemoteConnections,
    pub(super) inflow: intake::Inflow,
    pub(super) asked: requests::Asked,
    /// Its requests that wait for a reply.
    pub(super) unanswered: usize,
    /// Those among them whose reply is large, and waits for the link to drain.
    pub(super) postponed: Vec<Job>,
    weight: u64,
}

impl Neighbour {
    pub(super) fn is_congested(&self) -> bool {
        self.gauge.backlog > CONGESTED_BYTES
    }

    pub(super) fn info(&self) -> PeerInfo {
        PeerInfo::new(self.identity.store.to_string(), self.identity.name.clone())
    }

    pub(super) fn charge(&mut self, weight: u64) -> Result<()> {
        if self.weight + weight > MOST_WEIGHT {
            let description =
                "another peer has no room for more of this one's consumers; close some";
            return Err(jms_core::Error::new(jms_core::ErrorKind::ResourceAllocation, description));
        }
        self.weight += weight;
        Ok(())
    }

    pub(super) fn refund(&mut self, weight: u64) {
        self.weight -= weight;
    }
}

/// About the memory that something takes here, once its selector is parsed.
pub(super) fn weight_of(value: &impl serde::Serialize) -> u64 {
    1024 + 16 * crate::wire::to_bytes(value).len() as u64
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Parting {
    Left,
    Lost,
}

/// A request from a neighbour.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub(super) link: LinkNo,
    id: Option<u64>,
}

impl Dispatcher {
    pub(crate) fn peers(&self) -> Vec<PeerInfo> {
        self.neighbours.values().filter(|one| one.is_synced).map(Neighbour::info).collect()
    }

    pub(super) fn links(&self) -> Vec<LinkNo> {
        self.neighbours.keys().copied().collect()
    }

    pub(super) fn link_to(&self, store: Id) -> Option<LinkNo> {
        self.neighbours.iter().find(|(_, one)| one.identity.store == store).map(|(link, _)| *link)
    }

    pub(super) fn store_at(&self, link: LinkNo) -> Option<Id> {
        self.neighbours.get(&link).map(|neighbour| neighbour.identity.store)
    }

    pub(super) fn notify(&mut self, link: LinkNo, notice: &Notice) {
        if let Some(neighbour) = self.neighbours.get_mut(&link) {
            let stream = self.serializer.stream_to(&[link]);
            let before = stream.len();
            notice.write(stream);
            self.has_notices = true;
            neighbour.gauge.backlog += stream.len() - before;
        }
    }

    pub(super) fn linked(&mut self, link: LinkNo, identity: Identity) {
        let store = identity.store;
        if self.phase.is_leaving() {
            return self.cuts.push(link);
        }
        if self.registry.is_forgotten(store) {
            let verdict =
                Notice::Request { id: None, request: Request::Learn(Fact::Forgotten(store)) };
            return verdict.write(self.serializer.stream_to(&[link]));
        }
        let neighbour = Neighbour {
            identity,
            is_synced: false,
            gauge: Gauge::default(),
            interests: BTreeMap::new(),
            remotes: serving::RemoteConnections::default(),
            inflow: intake::Inflow::default(),
            asked: requests::Asked::default(),
            unanswered: 0,
            postponed: Vec::new(),
            weight: 0,
        };
        self.neighbours.insert(link, neighbour);
        self.share_registry(link);
        self.share_interests(link);
        self.invite_forwarding_queues(link);
        self.share_wants(link);
        self.resend_outcomes(link);
        let (client_ids, doubts) = (self.client_ids(), self.doubts_about(store));
        self.notify(link, &Notice::Synced { client_ids, doubts });
        self.wake_all_fetches();
    }

    pub(super) fn unlinked(&mut self, link: LinkNo, parting: Parting) {
        let Some(neighbour) = self.neighbours.remove(&link) else { return };
        if neighbour.is_synced {
            let peer = neighbour.info();
            tracing::info!(%peer, in_order = parting == Parting::Left, "a peer has gone");
            self.publish(match parting {
                Parting::Left => ConnectionEvent::PeerLeft(peer),
                Parting::Lost => ConnectionEvent::PeerLost(peer),
            });
        }
        self.stop_forwarding_queues_to(link);
        self.dismiss_remotes(neighbour.identity.store, neighbour.remotes);
        self.drop_interests(neighbour.interests);
        self.fail_requests(link, neighbour.asked);
        self.wake_all_fetches();
    }

    /// Ends a link from this side.
    pub(super) fn cut(&mut self, link: LinkNo, parting: Parting) {
        self.unlinked(link, parting);
        self.cuts.push(link);
    }

    /// Ends a link whose peer does not keep to the protocol.
    pub(super) fn expel(&mut self, link: LinkNo, reason: &str) {
        if let Some(neighbour) = self.neighbours.get(&link) {
            tracing::warn!(peer = %neighbour.info(), reason, "cut a link");
            self.cut(link, Parting::Lost);
        }
    }

    fn publish(&self, event: ConnectionEvent) {
        self.connections.values().for_each(|connection| connection.events.publish(event.clone()));
    }

    pub(super) fn note_gauge(&mut self, link: LinkNo, gauge: Gauge) {
        let unsent = self.serializer.bytes_for(link);
        let Some(neighbour) = self.neighbours.get_mut(&link) else { return };
        neighbour.gauge = Gauge { backlog: gauge.backlog + unsent, ..gauge };
        if !neighbour.is_congested() {
            self.mailbox.lock().extend(neighbour.postponed.drain(..));
        }
    }

    pub(super) fn handle_frame(&mut self, link: LinkNo, frame: Frame) {
        if !self.neighbours.contains_key(&link) {
            return;
        }
        match frame {
            Frame::Messages(batch) => self.receive_batch(link, batch),
            Frame::Notice(notice) => self.handle_notice(link, *notice),
        }
    }

    fn handle_notice(&mut self, link: LinkNo, notice: Notice) {
        // What the peer sent before this must have arrived, as far as there is room for it.
        self.take_in_from(link);
        let Some(neighbour) = self.neighbours.get_mut(&link) else { return };
        match notice {
            Notice::Request { id, request } => {
                neighbour.unanswered += 1;
                if neighbour.unanswered > MOST_UNANSWERED {
                    return self.expel(link, "it has too many requests under way");
                }
                self.handle_request(Caller { link, id }, request);
            }
            Notice::Reply { id, result } => self.handle_reply(link, id, result),
            Notice::Synced { client_ids, doubts } => {
                if !std::mem::replace(&mut neighbour.is_synced, true) {
                    let (peer, store) = (neighbour.info(), neighbour.identity.store);
                    tracing::info!(%peer, "a peer has joined");
                    self.publish(ConnectionEvent::PeerJoined(peer));
                    self.resolve_clashes(store, &client_ids);
                    self.settle_doubts(link, doubts);
                    self.find_relay();
                }
            }
            Notice::Kept { queue, seq, credit } => self.handle_kept(link, queue, seq, credit),
            Notice::Evicted { queue } => self.with_engine(|engine| engine.evict_queue(queue.0)),
            Notice::Recall { connection, consumer, recall } => {
                self.recall(connection, consumer, recall)
            }
            Notice::Ready { connection, consumer } => {
                self.stir_fetch(connection, consumer, Some(super::fetching::Holder::There(link)));
            }
            Notice::Bye { owes } => self.receive_bye(link, owes),
        }
    }

    fn handle_request(&mut self, caller: Caller, request: Request) {
        let link = caller.link;
        match request {
            Request::Learn(fact) => {
                let learnt = self.hear_fact(link, fact);
                self.answer_when_safe(caller, learnt);
            }
            Request::Add(id, interest) => {
                let added = self.hear_interest(link, id, interest);
                if added.is_err() && caller.id.is_none() {
                    self.expel(link, "it has too many consumers");
                }
                self.answer_done(caller, added);
            }
            Request::Remove(id) => {
                self.hear_interest_end(link, id);
                self.answer_done(caller, Ok(()));
            }
            Request::Claim(client_id) => {
                let granted = self.judge_claim(link, &client_id);
                self.answer_done(caller, granted);
            }
            Request::Relay => {
                self.invite_forwarding_queue(link, Id::UPLINK);
                self.answer_done(caller, Ok(()));
            }
            Request::Flush(queue) => self.flush_forwarding_queues(caller, queue),
            Request::Want(consumer_no, want) => {
                let attached = self.admit_remote(link, consumer_no, want);
                self.answer_done(caller, attached);
            }
            Request::Unwant(consumer_no) => {
                self.detach_remote(link, consumer_no);
                self.answer_done(caller, Ok(()));
            }
            Request::Fetch(consumer_no, ask) => self.serve_remote_fetch(caller, consumer_no, ask),
            Request::Lease(consumer_no, priority) => {
                let leased = self.lease_to_remote(link, consumer_no, priority);
                self.answer_done(caller, leased);
            }
            Request::StopFetching { consumer_no: ConsumerNo(session, consumer), unseen_from } => {
                let command = Command::StopFetching { consumer, unseen_from };
                self.command_for_remote(caller, session, command);
            }
            Request::Settle { session, tags, outcome, lazy } => {
                let tags = tags.into_iter().collect();
                let command = Command::Settle { session: session.1, tags, outcome, lazy };
                self.command_for_remote(caller, session, command);
            }
            Request::ExtendDeadline { session, tag, from_now } => {
                let command = Command::ExtendDeadline { session: session.1, tag, from_now };
                self.command_for_remote(caller, session, command);
            }
            Request::EndSession { session, last_seen, has_died } => {
                self.end_remote_session(caller, session, last_seen, has_died)
            }
            Request::Prepare { session, tags, transaction } => {
                self.prepare(caller, session, &tags, transaction)
            }
            Request::Outcome { transaction, committed } => {
                self.resolve_prepared(caller, transaction, committed)
            }
            Request::Browse { queue, selector, as_operator, from } => {
                let mut browse = jms_core::backend::Browse::new(queue);
                (browse.selector, browse.as_operator, browse.from) = (selector, as_operator, from);
                self.browse_for_remote(caller, browse);
            }
        }
    }

    pub(super) fn answer(&mut self, caller: Caller, result: Result<Response>) {
        let Some(neighbour) = self.neighbours.get_mut(&caller.link) else { return };
        neighbour.unanswered -= 1;
        if let Some(id) = caller.id {
            self.notify(caller.link, &Notice::Reply { id, result });
        }
    }

    pub(super) fn answer_done<T>(&mut self, caller: Caller, result: Result<T>) {
        self.answer(caller, result.map(|_| Response::Done));
    }

    pub(super) fn answer_when_safe(&mut self, caller: Caller, result: Result<()>) {
        if caller.id.is_none() {
            return self.answer_done(caller, result);
        }
        self.after_sync(move |this, synced| this.answer_done(caller, result.and(synced)));
    }

    /// Runs work whose reply can be large, once the caller's link has room for that.
    pub(super) fn when_uncongested(&mut self, link: LinkNo, job: Job) {
        match self.neighbours.get_mut(&link) {
            Some(neighbour) if neighbour.is_congested() => {
                neighbour.postponed.push(Box::new(move |this| this.when_uncongested(link, job)));
            }
            Some(_) => job(self),
            None => {}
        }
    }
}
