//! A producer: checking a message, and assigning its headers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use super::credit::ProducerCredit;
use super::lifecycle::closed;
use super::pipeline::Pipeline;
use super::shared::SessionCore;
use crate::config::DeliveryTime;
use crate::property_names::{APP_ID, DELAY_KEY, GROUP_SEQ, PRODUCER_TXID, USER_ID};
use crate::runtime::millis_after;
use crate::seam::{OperationId, Outgoing};
use crate::{
    Capability, Destination, Envelope, Error, ErrorKind, Headers, Message, MessageId, Priority,
    Result, SendOptions,
};

pub(crate) struct ProducerCore {
    pub(crate) session: Arc<SessionCore>,
    pub(crate) pipeline: Arc<Pipeline>,
    /// Present if its sends cross a wire, to one lasting destination.
    pub(crate) credit: Option<Arc<ProducerCredit>>,
    pub(crate) defaults: SendOptions,
    pub(crate) closed: AtomicBool,
}

impl ProducerCore {
    pub(crate) fn new(session: &Arc<SessionCore>, defaults: SendOptions) -> Result<Self> {
        session.check_open()?;
        if defaults.dedup.is_some() || defaults.forwarded.is_some() || defaults.delay_key.is_some()
        {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "duplicate detection, forwarding and a delay key concern one message; give them to \
                 send_with",
            ));
        }
        let pipeline = session.pipelines.adopt(Pipeline::default());
        let is_lasting = defaults.destination.as_ref().is_some_and(|one| !one.is_temporary());
        let credit =
            (is_lasting && !session.connection.transport.is_in_process()).then(Arc::default);
        let producer = Self { pipeline, credit, defaults, ..Self::of_session(session) };
        if let Some(destination) = &producer.defaults.destination {
            session.connection.rules().check_target(destination)?;
        }
        Ok(producer)
    }

    /// The session's own producer, which has no destination.
    pub(crate) fn of_session(session: &Arc<SessionCore>) -> Self {
        Self {
            session: session.clone(),
            pipeline: session.own_pipeline.clone(),
            credit: None,
            defaults: SendOptions::new(),
            closed: AtomicBool::new(false),
        }
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.session.check_open()?;
        if self.closed.load(Ordering::Acquire) {
            return Err(closed("producer"));
        }
        Ok(())
    }

    /// Leaves `message` empty.
    pub(crate) fn prepare(
        &self,
        message: &mut Message,
        options: &mut SendOptions,
        operation: OperationId,
    ) -> Result<Outgoing> {
        let connection = &*self.session.connection;
        self.check_open()?;
        let has_key = (options.delay_key.is_some() || message.properties().len() > 0)
            && self.set_delay_key(message, options)?;
        connection.limits.check_message(message)?;
        if message.properties().len() > 0
            && (message.group().is_some() || message.property_value(GROUP_SEQ).is_some())
        {
            connection.require(Capability::MessageGroups)?;
        }
        let dedup = options.dedup.take();
        if let Some(dedup) = &dedup {
            connection.rules().check_dedup(dedup)?;
        }
        if options.forwarded.is_some() {
            connection.require(Capability::Forwarding)?;
        } else {
            message.set_original(bytes::Bytes::new());
            self.stamp_sender(message);
        }
        let headers = self.assign_headers(options, operation)?;
        // A message that is passed on after it was due has given its key up.
        let replaces = has_key
            && (options.delay_key.is_some()
                || headers.delivery_time > connection.transport.wall_clock());
        let envelope = Envelope::new(headers, std::mem::take(message));
        Ok(Outgoing { envelope, dedup, wants_credit: false, replaces })
    }

    /// Gives whether the message has a key that the provider heeds. A copy of a received message
    /// keeps its key only if it is forwarded.
    fn set_delay_key(&self, message: &mut Message, options: &SendOptions) -> Result<bool> {
        let connection = &self.session.connection;
        match &options.delay_key {
            Some(key) => {
                connection.rules().check_delay_key(key)?;
                message.stamp(DELAY_KEY, &**key);
            }
            None if options.forwarded.is_none() => drop(message.remove_property(DELAY_KEY)),
            None => {}
        }
        Ok(message.delay_key().is_some() && connection.offers(Capability::DelayKeys))
    }

    fn stamp_sender(&self, message: &mut Message) {
        let options = &self.session.connection.options;
        if let Some(id) = &options.app_id {
            message.stamp(APP_ID, id);
        }
        if let Some(id) = &options.user_id {
            message.stamp(USER_ID, id);
        }
        if let Some(label) = self.session.transaction_label() {
            message.stamp(PRODUCER_TXID, label);
        }
    }

    #[inline(always)]
    fn assign_headers(&self, options: &SendOptions, operation: OperationId) -> Result<Headers> {
        let connection = &*self.session.connection;
        let destination = self.destination_of(options.destination.as_ref())?.clone();
        let now = connection.transport.wall_clock();
        let mut headers = match &options.forwarded {
            Some(original) => Headers { destination, ..Headers::clone(original) },
            None => {
                let id = MessageId::from_parts(self.session.key.0, operation.0);
                let mut headers = Headers::new(id, destination, now);
                apply(&self.defaults, &mut headers, now);
                headers
            }
        };
        apply(options, &mut headers, now);

        if headers.priority != Priority::DEFAULT {
            connection.require(Capability::Priority)?;
        }
        if headers.expiration != 0 {
            connection.require(Capability::TimeToLive)?;
        }
        if headers.delivery_time > now.max(headers.timestamp) {
            connection.require(Capability::DeliveryDelay)?;
        }
        Ok(headers)
    }

    fn destination_of<'a>(&'a self, named: Option<&'a Destination>) -> Result<&'a Destination> {
        let refuse = |description| Err(Error::new(ErrorKind::InvalidDestination, description));
        match (&self.defaults.destination, named) {
            (Some(own), None) => Ok(own),
            (None, Some(named)) => {
                self.session.connection.rules().check_target(named).map(|()| named)
            }
            (Some(own), Some(_)) => refuse(format!(
                "this producer sends only to {own}; to name a destination in each send, create one \
                 with none"
            )),
            (None, None) => refuse("this producer has no destination; use send_to".to_owned()),
        }
    }
}

fn apply(options: &SendOptions, headers: &mut Headers, now: u64) {
    headers.delivery_mode = options.delivery_mode.unwrap_or(headers.delivery_mode);
    headers.priority = options.priority.unwrap_or(headers.priority);
    match options.time_to_live {
        Some(Duration::ZERO) => headers.expiration = 0,
        Some(lifetime) => headers.expiration = millis_after(now, lifetime),
        None => {}
    }
    match options.delivery_time {
        Some(DeliveryTime::After(Duration::ZERO)) => headers.delivery_time = headers.timestamp,
        Some(DeliveryTime::After(delay)) => headers.delivery_time = millis_after(now, delay),
        Some(DeliveryTime::At(time)) => {
            let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            headers.delivery_time = millis_after(0, since_epoch).max(headers.timestamp);
        }
        None => {}
    }
}
