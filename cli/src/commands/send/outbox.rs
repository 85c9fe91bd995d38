//! Taking the next message from the input, applying the flags to it, and starting its send.

use std::time::{Duration, SystemTime};

use clap::Args;
use jms_api::internal::epoch_millis;
use jms_api::json::{Draft, GivenHeaders};
use jms_api::{
    Completion, Connection, DeliveryMode, Destination, MessageId, Priority, Producer, SendOptions,
    Session,
};

use super::checkpoint::Checkpoint;
use crate::diagnostics::{self, messages};
use crate::failure::{Failure, Result};
use crate::input::{Input, Place};
use crate::options::{self, Property};

/// What every message gets, over whatever its JSON line says.
#[derive(Args)]
pub(super) struct Settings {
    /// Set a property; a string unless TYPE is boolean, byte, short, int, long, float or double
    #[arg(long = "property", value_name = "NAME[:TYPE]=VALUE")]
    properties: Vec<Property>,

    /// From 0 to 9; higher is delivered first [default: 4]
    #[arg(long, value_name = "N", value_parser = jms_api::json::read_priority)]
    priority: Option<Priority>,

    /// Discard a message that is still undelivered after this long, such as 5m; 0s is never
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    ttl: Option<Duration>,

    /// Hold each message back for this long
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    delay: Option<Duration>,

    /// Hold each message back until this time, such as 2027-01-05T09:00:00Z; with no offset it is local
    #[arg(long, value_name = "TIME", value_parser = options::time, conflicts_with = "delay")]
    at: Option<SystemTime>,

    /// Name the one message while it is held back. It replaces any that waits under this key
    #[arg(long, value_name = "KEY", value_parser = options::not_blank)]
    pub(super) key: Option<String>,

    /// Keep the messages in memory only, unless a file: store would close with this command
    #[arg(long)]
    non_persistent: bool,

    /// Name this input, so that sending it again within 30 days adds only what was not yet sent.
    /// Another input under the same name is refused
    #[arg(long, value_name = "KEY", value_parser = options::not_blank)]
    pub(super) dedup_id: Option<String>,
}

impl Settings {
    /// How long from now the flags hold a message back, if they say.
    pub(super) fn wait(&self) -> Option<Duration> {
        let until = |time: SystemTime| time.duration_since(SystemTime::now()).unwrap_or_default();
        self.delay.or(self.at.map(until))
    }

    pub(super) fn check_lifetime(&self) -> Result<()> {
        if self.ttl.zip(self.wait()).is_some_and(|(ttl, wait)| !ttl.is_zero() && ttl <= wait) {
            return Err(Failure::bad_input(
                "the messages would expire before they are due; make --ttl longer than --delay, or \
                 than the time until --at",
            ));
        }
        Ok(())
    }

    /// Each message under a key would replace the one before it.
    pub(super) fn check_count(&self, messages: u64) -> Result<()> {
        if self.key.is_some() && messages > 1 {
            return Err(Failure::bad_input("--key names one message; send each under its own key"));
        }
        Ok(())
    }
}

pub(super) struct Outbox<'a> {
    input: Input<Draft>,
    producer: Box<dyn Producer>,
    destination: Destination,
    settings: Settings,
    /// The connection, if it is to a store that closes with its last process.
    store: Option<&'a dyn Connection>,
    checkpoint: Option<Checkpoint>,
    /// For the ids of messages that are forwarded and bring none.
    id_origin: [u8; 16],
    started: u64,
    /// Their size in all.
    pub(super) started_bytes: u64,
    /// Of those, the ones that had expired already.
    expired: u64,
    /// The non-persistent ones that were sent as such, and those that were stored instead.
    left_in_memory: u64,
    stored_instead: u64,
}

impl<'a> Outbox<'a> {
    pub(super) fn new(
        input: Input<Draft>,
        producer: Box<dyn Producer>,
        destination: Destination,
        settings: Settings,
        store: Option<&'a dyn Connection>,
    ) -> Result<Self> {
        let mut id_origin = [0; 16];
        getrandom::fill(&mut id_origin)
            .map_err(|error| Failure::failed(format!("cannot make message ids: {error}")))?;
        Ok(Self {
            input,
            producer,
            destination,
            settings,
            store,
            checkpoint: None,
            id_origin,
            started: 0,
            started_bytes: 0,
            expired: 0,
            left_in_memory: 0,
            stored_instead: 0,
        })
    }

    /// Reads past the messages that were sent under the same `--dedup-id`, and gives their number.
    pub(super) async fn resume(&mut self, session: &dyn Session) -> Result<u64> {
        let Some(id) = &self.settings.dedup_id else { return Ok(0) };
        let mut checkpoint = Checkpoint::load(session, id, &self.destination).await?;
        let already_sent = checkpoint.already_sent();
        for _ in 0..already_sent {
            let Some((_, draft)) = self.next_draft().await? else { break };
            checkpoint.add(&draft)?;
        }
        checkpoint.verify()?;
        self.checkpoint = Some(checkpoint);
        Ok(already_sent)
    }

    /// Commits the messages that have been started.
    pub(super) async fn commit(&mut self, session: &mut dyn Session) -> Result<()> {
        if let Some(checkpoint) = &mut self.checkpoint {
            checkpoint.advance(session).await?;
        }
        Ok(session.commit().await?)
    }

    /// Whether another message has been read already.
    pub(super) fn has_more_at_hand(&mut self) -> bool {
        self.input.is_at_hand()
    }

    async fn next_draft(&mut self) -> Result<Option<(Place, Draft)>> {
        let Some((place, mut draft)) = self.input.next().await? else { return Ok(None) };
        Property::set_all(&self.settings.properties, &mut draft.message)?;
        Ok(Some((place, draft)))
    }

    /// Gives `None` at the end of the input. If it is dropped, that message is not sent.
    pub(super) async fn start_next(&mut self) -> Result<Option<(Place, Completion)>> {
        let Some((place, draft)) = self.next_draft().await? else { return Ok(None) };
        self.started += 1;
        self.settings.check_count(self.started).map_err(|failure| failure.at(place))?;
        self.started_bytes += draft.message.size() as u64;
        self.expired += u64::from(self.expires_undelivered(&draft.headers));
        let mut options = self.options_for(&draft.headers).delivery_mode(self.mode_for(&draft));
        if let Some(checkpoint) = &mut self.checkpoint {
            let (stream, number) = checkpoint.add(&draft)?;
            options = options.dedup_sequence(stream, number);
        }
        match self.producer.start_send_with(draft.message, options).await {
            Ok(completion) => Ok(Some((place, completion))),
            Err(error) => Err(Failure::from(error).at(place)),
        }
    }

    fn expires_undelivered(&self, headers: &GivenHeaders) -> bool {
        let after = |wait: Duration| epoch_millis().saturating_add(wait.as_millis() as u64);
        let expiration = match self.settings.ttl {
            Some(lifetime) => (!lifetime.is_zero()).then(|| after(lifetime)),
            None => headers.expiration.filter(|time| *time != 0),
        };
        let due = self.settings.wait().map(after).or(headers.delivery_time).unwrap_or(0);
        expiration.is_some_and(|expiration| expiration < due.max(epoch_millis()))
    }

    fn owns_store(&self) -> bool {
        self.store.is_some_and(Connection::is_in_process)
    }

    /// What is only in the memory of a store's owner may end with it.
    fn mode_for(&mut self, draft: &Draft) -> DeliveryMode {
        if !self.settings.non_persistent
            && draft.headers.delivery_mode != Some(DeliveryMode::NonPersistent)
        {
            return DeliveryMode::Persistent;
        }
        if self.owns_store() {
            self.stored_instead += 1;
            return DeliveryMode::Persistent;
        }
        self.left_in_memory += 1;
        DeliveryMode::NonPersistent
    }

    /// Tells of the messages that were not kept as they were given.
    pub(super) fn conclude(&self) -> Result<()> {
        if self.stored_instead > 0 {
            diagnostics::say(format_args!(
                "warning: stored {} as persistent, since non-persistent ones would end with this \
                 command, which owns the store",
                messages(self.stored_instead)
            ));
        }
        if self.left_in_memory > 0 && self.owns_store() {
            diagnostics::say(
                "warning: the store has passed to this command, so the non-persistent messages \
                 that it holds last only if another process has it open",
            );
        }
        if self.expired == 0 {
            return Ok(());
        }
        Err(Failure::failed(format!(
            "{} expired before it could be delivered; --ttl gives a new time to live, and 0s none",
            match self.expired {
                1 => "1 message".to_owned(),
                many => format!("each of {many} messages"),
            }
        )))
    }

    fn options_for(&self, headers: &GivenHeaders) -> SendOptions {
        let settings = &self.settings;
        let mut options = SendOptions::new();
        if headers.need_forwarding() {
            let spare_id = MessageId::from_parts(self.id_origin, self.started);
            options = options.forward(&headers.complete(spare_id, self.destination.clone()));
        }
        if let Some(priority) = settings.priority.or(headers.priority) {
            options = options.priority(priority);
        }
        if let Some(lifetime) = settings.ttl {
            options = options.time_to_live(lifetime);
        }
        if let Some(delay) = settings.delay {
            options = options.delivery_delay(delay);
        }
        if let Some(time) = settings.at {
            options = options.deliver_at(time);
        }
        if let Some(key) = &settings.key {
            options = options.delay_key(key);
        }
        options
    }
}
