//! What a connection may ask of its provider, by its limits and the provider's capabilities.

use std::time::Duration;

use crate::error::quoted;
use crate::seam::{Administer, Attach, Browse, BulkAction, BulkOperation, Dedup, ScheduleChange};
use crate::session::lifecycle::illegal_state;
use crate::{Capability, Destination, Error, ErrorKind, Limits, Metadata, Result, Subscription};

const LONGEST_RECORD_KEY: usize = 1 << 10;
const LONGEST_RECORD_VALUE: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub(crate) limits: &'a Limits,
    pub(crate) metadata: &'a Metadata,
    pub(crate) has_client_id: bool,
}

impl Rules<'_> {
    /// The one place that refuses what a provider does not declare.
    pub(crate) fn require(self, capability: Capability) -> Result<()> {
        if self.metadata.capabilities().has(capability) {
            return Ok(());
        }
        let provider = self.metadata.provider_name();
        Err(Error::new(
            ErrorKind::Unsupported,
            format!("{provider} does not offer {capability}; do without, or use another provider"),
        ))
    }

    pub(crate) fn check_target(self, destination: &Destination) -> Result<()> {
        if destination.is_wildcard() {
            return Err(Error::new(
                ErrorKind::InvalidDestination,
                format!(
                    "{destination} is a pattern for subscribing; send to a topic that it matches"
                ),
            ));
        }
        self.limits.check_destination(destination)
    }

    pub(crate) fn check_dedup(self, dedup: &Dedup) -> Result<()> {
        self.require(Capability::DuplicateDetection)?;
        let invalid = ErrorKind::InvalidArgument;
        match dedup {
            Dedup::Key { window: Duration::ZERO, .. } => Err(Error::new(
                invalid,
                "a duplicate-detection window of zero detects nothing; widen it",
            )),
            Dedup::Key { key, .. } => self.limits.check_name("dedup key", key, invalid),
            Dedup::Sequence { stream, .. } | Dedup::Resend { stream, .. } => {
                self.limits.check_name("stream", stream, invalid)
            }
        }
    }

    pub(crate) fn check_delay_key(self, key: &str) -> Result<()> {
        self.require(Capability::DelayKeys)?;
        self.limits.check_name("delay key", key, ErrorKind::InvalidArgument)
    }

    pub(crate) fn check_schedule_change(self, change: &ScheduleChange) -> Result<()> {
        let check_name = |name| {
            self.require(Capability::Schedules)?;
            self.limits.check_name("schedule name", name, ErrorKind::InvalidArgument)
        };
        match change {
            ScheduleChange::Cancel { key, .. } => self.check_delay_key(key)?,
            ScheduleChange::Remove { name } => check_name(name)?,
            ScheduleChange::Put { schedule, .. } => {
                check_name(&schedule.name)?;
                self.limits.check_message(&schedule.message)?;
                if schedule.destination.is_temporary() {
                    let description = format!(
                        "{} ends with its connection; give a schedule a lasting destination",
                        schedule.destination
                    );
                    return Err(Error::new(ErrorKind::InvalidDestination, description));
                }
            }
        }
        change.destination().map_or(Ok(()), |destination| self.check_target(destination))
    }

    pub(crate) fn check_attach(self, attach: &Attach) -> Result<()> {
        let Attach { destination, subscription, redelivery, deadline, selector, .. } = attach;
        self.limits.check_destination(destination)?;
        let is = |kind: fn(&Subscription) -> bool| subscription.as_ref().is_some_and(kind);
        let needs = [
            (selector.is_some() && destination.is_queue(), Capability::QueueSelectors),
            (selector.is_some() && destination.is_topic(), Capability::TopicSelectors),
            (destination.is_wildcard(), Capability::Wildcards),
            (is(Subscription::is_durable), Capability::DurableSubscriptions),
            (is(Subscription::is_shared), Capability::SharedSubscriptions),
            (is(Subscription::is_no_local), Capability::NoLocal),
            (redelivery.is_some(), Capability::RedeliveryControl),
            (attach.start.is_some(), Capability::Retention),
            (deadline.is_some(), Capability::ProcessingDeadlines),
        ];
        for (_, capability) in needs.into_iter().filter(|(needed, _)| *needed) {
            self.require(capability)?;
        }
        redelivery.iter().try_for_each(|policy| policy.validate())?;
        if *deadline == Some(Duration::ZERO) {
            let description = "a processing deadline of zero cannot be met; lengthen it";
            return Err(Error::new(ErrorKind::InvalidArgument, description));
        }
        if let Some(name) = subscription.as_ref().and_then(Subscription::name) {
            self.check_subscription_name(name)?;
        }
        let refuse = |description| Err(Error::new(ErrorKind::InvalidDestination, description));
        match subscription {
            _ if attach.start.is_some()
                && (destination.is_queue() || destination.is_temporary()) =>
            {
                refuse(format!(
                    "{destination} retains nothing; give a start only for a lasting topic"
                ))
            }
            Some(kind) if attach.start.is_some() && kind.is_no_local() => Err(Error::invalid(
                "a retained message does not say who sent it, so no-local cannot have a start",
            )),
            None if destination.is_topic() => {
                refuse(format!("{destination} is read through a subscription; give one"))
            }
            Some(_) if destination.is_queue() => {
                refuse(format!("{destination} cannot have subscriptions; name a topic"))
            }
            Some(kind) if kind.is_durable() && destination.is_temporary() => refuse(format!(
                "{destination} is temporary; give a durable subscription a lasting topic"
            )),
            Some(Subscription::Durable { .. }) if !self.has_client_id => Err(illegal_state(
                "a durable subscription needs a client id; add client-id=NAME to the URL, or use a \
                 shared durable subscription",
            )),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_browse(self, browse: &Browse) -> Result<()> {
        let Browse { queue, selector, as_operator, subscription, retained, .. } = browse;
        self.require(Capability::Browsing)?;
        self.limits.check_destination(queue)?;
        let is_of_a_topic = *retained || subscription.is_some();
        let problem = match queue.is_topic() {
            true if !is_of_a_topic && !as_operator => {
                "cannot be browsed; name a queue, a subscription, or what is retained"
            }
            true if queue.is_temporary() => "is its connection's own; name a lasting topic",
            true if *retained && subscription.is_some() => {
                "is browsed by subscription or for what it retains; ask for one"
            }
            true if *retained && queue.is_wildcard() => "is a pattern; name one topic",
            false if is_of_a_topic => "has no subscriptions and retains nothing; name a topic",
            _ => "",
        };
        if !problem.is_empty() {
            return Err(Error::new(ErrorKind::InvalidDestination, format!("{queue} {problem}")));
        }
        let needs = [
            (selector.is_some(), Capability::QueueSelectors),
            (*as_operator, Capability::OperatorBrowsing),
            (queue.is_topic(), Capability::Inspection),
        ];
        needs.into_iter().filter(|(needed, _)| *needed).try_for_each(|(_, one)| self.require(one))
    }

    pub(crate) fn check_administer(self, request: &Administer) -> Result<()> {
        self.require(Capability::Administration)?;
        let inspects = match request {
            Administer::BulkOperation(bulk) => {
                bulk.subscription.is_some() || bulk.action == BulkAction::Retry
            }
            Administer::Connections { .. }
            | Administer::CloseConnection { .. }
            | Administer::DiskUsage => true,
            _ => false,
        };
        if inspects {
            self.require(Capability::Inspection)?;
        }
        let refuse = |description| Err(Error::new(ErrorKind::InvalidDestination, description));
        for destination in request.destinations() {
            self.limits.check_destination(destination)?;
            if destination.is_temporary() {
                return refuse(format!(
                    "{destination} is its connection's own; name a lasting destination"
                ));
            }
        }
        let Administer::BulkOperation(BulkOperation {
            source,
            subscription,
            action,
            selector,
            places,
            dry_run,
            ..
        }) = request
        else {
            return Ok(());
        };
        if places.is_some() {
            self.require(Capability::Inspection)?;
        }
        let is_selective = selector.is_some() || subscription.is_some() || places.is_some();
        match action {
            BulkAction::Delete if *dry_run || is_selective => Err(Error::new(
                ErrorKind::InvalidArgument,
                "a deletion takes no selection; purge instead",
            )),
            BulkAction::Delete => Ok(()),
            _ if source.is_topic() && subscription.is_none() => refuse(format!(
                "{source} keeps no messages of its own; name a queue, or a subscription"
            )),
            _ if source.is_queue() && subscription.is_some() => {
                refuse(format!("{source} cannot have subscriptions; name a topic"))
            }
            BulkAction::MoveTo(to) if to == source => {
                refuse(format!("the messages are in {to} already; name another destination"))
            }
            BulkAction::MoveTo(to) => self.check_target(to),
            BulkAction::Purge | BulkAction::Redrive | BulkAction::Retry => Ok(()),
        }
    }

    pub(crate) fn check_subscription_name(self, name: &str) -> Result<()> {
        self.limits.check_name("subscription name", name, ErrorKind::InvalidDestination)
    }

    pub(crate) fn check_record(self, key: &str, value_bytes: usize) -> Result<()> {
        self.require(Capability::KeyedRecords)?;
        if key.is_empty() {
            let description = "a record's key is empty; give at least one character";
            return Err(Error::new(ErrorKind::InvalidArgument, description));
        }
        if key.len() > LONGEST_RECORD_KEY || value_bytes > LONGEST_RECORD_VALUE {
            return Err(Error::new(
                ErrorKind::LimitExceeded,
                format!(
                    "the record {} is too large; keep its key within {LONGEST_RECORD_KEY} bytes \
                     and its value within {LONGEST_RECORD_VALUE}",
                    quoted(key)
                ),
            ));
        }
        Ok(())
    }
}
