//! How lanes come and go: attaching consumers, subscriptions and temporary destinations.

use jms_core::backend::{Answer, Attach, Reply};
use jms_core::{Destination, Error, ErrorKind, Result, Selector, Subscription};

use super::Engine;
use crate::format::Record;
use crate::state::clients::Consumer;
use crate::state::cursor::Cursor;
use crate::state::errors::{gone, in_use};
use crate::state::ids::{ConsumerRef, LaneId, LinkId, SessionRef};
use crate::state::lane::{Lane, Subscriber, SubscriptionName};
use crate::state::lease::Window;
use crate::state::operation::Obstacle;
use crate::state::timers::Timer;

/// About a millisecond of work.
const FREED_PER_STEP: usize = 8192;

impl Engine {
    pub(super) fn attach(&mut self, link: LinkId, mut attach: Attach) -> Result<Answer> {
        self.check_new_consumer(link, &attach)?;
        let destination = attach.destination.clone();
        if destination.is_temporary() {
            self.connections.check_owns(link, &destination)?;
        }

        let is_durable = attach.subscription.as_ref().is_some_and(Subscription::is_durable);
        let (lane, replacement) = if destination.is_queue() {
            (self.queue_lane(&destination), None)
        } else {
            let kind =
                attach.subscription.take().unwrap_or(Subscription::Plain { no_local: false });
            let client_id = self.connections.get(&link).and_then(|client| client.client_id.clone());
            let (link, selector) = (kind.name().is_none().then_some(link), attach.selector.take());
            let subscriber = Subscriber { kind, client_id, selector, link, hosted: None };
            self.subscription_lane(subscriber, &attach)?
        };
        self.add_consumer(link, attach, lane)?;
        Ok(match replacement {
            Some(replacement) => replacement,
            None if is_durable => self.log.answer_when_safe(Ok(Reply::Done)),
            None => Answer::Now(Ok(Reply::Done)),
        })
    }

    pub(super) fn check_new_consumer(&self, link: LinkId, attach: &Attach) -> Result<()> {
        if !self.sessions.contains_key(&SessionRef(link, attach.session)) {
            return Err(gone("session"));
        }
        if self.consumers.contains_key(&ConsumerRef(link, attach.consumer)) {
            return Err(in_use("the consumer's id is in use; give each consumer its own".into()));
        }
        Ok(())
    }

    pub(super) fn add_consumer(&mut self, link: LinkId, attach: Attach, to: LaneId) -> Result<()> {
        let (session, id) = (SessionRef(link, attach.session), ConsumerRef(link, attach.consumer));
        let lane = self.lanes.get_mut(&to).ok_or_else(|| gone("destination"))?;
        lane.consumers.insert(id);
        lane.open_consumers += 1;
        let (has_failures, prefetcher) = (!lane.backlog.failures.is_empty(), lane.prefetcher);
        let consumer = Consumer {
            session,
            lane: to,
            selector: attach.selector,
            redelivery: attach.redelivery.unwrap_or(lane.policy.redelivery),
            has_own_redelivery: attach.redelivery.is_some(),
            deadline: attach.deadline,
            cursor: Cursor::default(),
            waiter: None,
            window: Window::default(),
            held: 0,
            owns_groups: false,
            closed: false,
        };
        self.consumers.insert(id, consumer);
        self.sessions.entry(session).or_default().consumers.insert(id.1);
        prefetcher.into_iter().for_each(|other| self.recall(other));
        if has_failures {
            self.reconsider_backoffs(to);
        }
        Ok(())
    }

    pub(super) fn queue_lane(&mut self, queue: &Destination) -> LaneId {
        if let Some(id) = self.lanes.named(queue) {
            return id;
        }
        let id = LaneId(self.next_number());
        self.add_lane(id, Lane::new(queue.clone(), None, &self.settings.policies));
        id
    }

    /// Also gives the answer to wait for, if the backlog of another has to be moved.
    fn subscription_lane(
        &mut self,
        mut wanted: Subscriber,
        attach: &Attach,
    ) -> Result<(LaneId, Option<Answer>)> {
        let (topic, keep_existing) = (attach.destination.clone(), attach.keep_existing);
        let mut replacement = None;
        let existing = wanted.name().and_then(|name| self.lanes.subscription(&name));
        // Any other kind ends with its consumers.
        if existing.is_none()
            && wanted.kind.is_durable()
            && self.lanes.is_over(self.settings.max_memory_bytes)
        {
            return Err(Obstacle::Lanes.into_error());
        }
        if let Some(id) = existing
            && let Some(lane) = self.lanes.get(&id)
            && let Some(current) = lane.subscriber.as_deref()
        {
            if keep_existing && wanted.selector.is_none() {
                wanted.selector.clone_from(&current.selector);
            }
            let name = wanted.kind.name().unwrap_or_default();
            let unchanged = *current == wanted && lane.destination == topic;
            let problem = if current.kind.is_shared() != wanted.kind.is_shared() {
                let kind = if current.kind.is_shared() { "shared" } else { "unshared" };
                Some(format!("exists and is {kind}; use another name, or unsubscribe first"))
            } else if keep_existing && !unchanged {
                let selector = current.selector.as_ref().map_or("", Selector::as_str);
                Some(format!(
                    "exists for {} with the selector {selector:?}; match those, or unsubscribe first",
                    lane.destination
                ))
            } else if lane.open_consumers == 0 {
                None
            } else if !wanted.kind.is_shared() {
                Some("has a consumer already; close it, or use a shared subscription".to_owned())
            } else {
                let changed = "is in use with another topic or selector; match those, or rename it";
                (!unchanged).then(|| changed.to_owned())
            };
            if let Some(problem) = problem {
                return Err(in_use(format!("the subscription {name:?} {problem}")));
            }
            if unchanged {
                return Ok((id, None));
            }
            let messages = lane.backlog.usage.messages;
            if messages == 0 || attach.discard_backlog {
                self.end_lane(id);
            } else {
                tracing::warn!(
                    name,
                    messages,
                    "a durable subscription is replaced, and its backlog dead-lettered"
                );
                replacement = Some(self.replace(id));
            }
        }
        let id = LaneId(self.next_number());
        let is_durable = wanted.kind.is_durable();
        self.add_lane(id, Lane::new(topic, Some(wanted), &self.settings.policies));
        if is_durable && self.log.is_enabled() {
            self.define_lane(id);
        }
        Ok((id, replacement))
    }

    pub(super) fn add_lane(&mut self, id: LaneId, mut lane: Lane) {
        lane.is_paused = !lane.is_feed && self.is_paused(&lane.destination);
        if lane.replacement.is_some() {
            self.timers.steady.add(self.now.steady, Timer::Replaced(id));
        }
        self.lanes.insert(id, lane);
    }

    /// Tells the journal what a lane is, if it has not been told.
    pub(super) fn define_lane(&mut self, id: LaneId) {
        if let Some(lane) = self.lanes.get_mut(&id).filter(|lane| lane.defined_in.is_none()) {
            self.log.write(&lane.definition(id));
            lane.defined_in = Some(self.log.segment);
            self.store.definition_bytes += lane.definition_bytes();
        }
    }

    /// Deletes a lane and its backlog.
    pub(super) fn end_lane(&mut self, id: LaneId) {
        self.confirm_replacement(id);
        let Some(lane) = self.lanes.unlist(id) else { return };
        lane.ended = true;
        let prefetcher = lane.prefetcher;
        // Not for a named one: a send that has to wait makes and ends an empty one at every try.
        self.parked.are_all_due |= lane.subscriber.is_some();
        self.hosting.uplink.take_if(|uplink| *uplink == id);
        if lane.defined_in.take().is_some() {
            self.store.definition_bytes -= lane.definition_bytes();
            // A named lane ends only when it is empty, and recovery forgets such a one by itself.
            if lane.subscriber.is_some() {
                self.log.write(&Record::Unsubscribed { lane: id.0 });
                self.log.unsubscribed_in = self.log.open_batch();
            }
        }
        let (held, delayed): (Vec<_>, Vec<_>) = std::mem::take(&mut lane.backlog.aside)
            .into_items()
            .partition(|aside| aside.held && !lane.is_feed);
        held.into_iter().for_each(|aside| lane.backlog.aside.insert(aside));
        delayed.into_iter().for_each(|aside| self.consume(id, &aside.entry));
        prefetcher.into_iter().for_each(|consumer| self.recall(consumer));
        self.wake_all(id);
        self.free_backlog(id);
    }

    /// Frees some of an ended lane's messages, and sets a timer if more are left.
    pub(super) fn free_backlog(&mut self, id: LaneId) {
        for _ in 0..FREED_PER_STEP {
            match self.lanes.get_mut(&id).and_then(|lane| lane.backlog.ready.pop_first()) {
                Some(entry) => self.consume(id, &entry),
                None => return self.forget_lane_if_unused(id),
            }
        }
        self.timers.steady.add(self.now.steady + 1, Timer::Ended(id));
    }

    /// Names come from callers, so a lane with nothing in it must not stay.
    pub(super) fn forget_lane_if_unused(&mut self, id: LaneId) {
        let Some(lane) = self.lanes.get(&id) else { return };
        if !lane.consumers.is_empty() || lane.backlog.usage.messages > 0 {
            return;
        }
        if lane.ended {
            self.lanes.remove(id);
        } else if lane.subscriber.is_none() || lane.replacement.is_some() {
            self.end_lane(id);
        }
    }

    pub(super) fn unsubscribe(&mut self, link: LinkId, name: String) -> Result<Answer> {
        let client_id =
            self.connections.get(&link).ok_or_else(|| gone("connection"))?.client_id.clone();
        let full_name = SubscriptionName { client_id, name, durable: true };
        let SubscriptionName { client_id, name, .. } = &full_name;
        let Some(id) = self.lanes.subscription(&full_name) else {
            let owner =
                client_id.as_ref().map_or("no client id".into(), |id| format!("client id {id:?}"));
            return Err(Error::new(
                ErrorKind::InvalidDestination,
                format!("there is no durable subscription {name:?} with {owner}; check both"),
            ));
        };
        if self.lanes.get(&id).is_some_and(|lane| !lane.consumers.is_empty()) {
            return Err(in_use(format!(
                "the subscription {name:?} has a consumer or an unsettled message; close and \
                 settle those first"
            )));
        }
        self.end_lane(id);
        Ok(self.log.answer_when_safe(Ok(Reply::Done)))
    }

    pub(super) fn delete_temporary(
        &mut self,
        link: LinkId,
        destination: &Destination,
    ) -> Result<()> {
        self.connections.check_owns(link, destination)?;
        let named = self.lanes.named(destination).and_then(|id| self.lanes.get(&id));
        if named.is_some_and(|lane| lane.open_consumers > 0)
            || self.lanes.topics().is_subscribed_to(destination)
        {
            return Err(in_use(format!("{destination} has consumers; close them first")));
        }
        self.connections.delete_temporary(destination);
        self.end_temporary(destination);
        Ok(())
    }

    pub(super) fn end_temporary(&mut self, destination: &Destination) {
        // Sends that wait on it must now fail.
        self.parked.are_all_due = true;
        self.lanes.named(destination).into_iter().for_each(|id| self.end_lane(id));
    }
}
