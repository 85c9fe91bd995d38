//! Taking the next message from the input, applying the flags to it, and starting its send.

use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use jms_api::{Completion, DeliveryMode, Destination, MessageId, Priority, Producer, SendOptions};

use crate::draft::{Draft, GivenHeaders};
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
    #[arg(long, value_name = "N", value_parser = options::priority)]
    priority: Option<Priority>,

    /// Discard a message that is still undelivered after this long, such as 5m; 0s is never
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    ttl: Option<Duration>,

    /// Hold each message back for this long
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    delay: Option<Duration>,

    /// Keep the messages in memory only; with a file: URL they end with the process that owns the store
    #[arg(long)]
    pub(super) non_persistent: bool,

    /// Name this input, so that sending it again within 30 days adds only what was not yet sent
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    pub(super) dedup_id: Option<String>,
}

pub(super) struct Outbox {
    input: Input<Draft>,
    producer: Box<dyn Producer>,
    destination: Destination,
    settings: Settings,
    dedup_stream: Option<String>,
    /// For the ids of messages that are forwarded and bring none.
    id_origin: [u8; 16],
    started: u64,
}

impl Outbox {
    pub(super) fn new(
        input: Input<Draft>,
        producer: Box<dyn Producer>,
        destination: Destination,
        settings: Settings,
    ) -> Result<Self> {
        let mut id_origin = [0; 16];
        getrandom::fill(&mut id_origin)
            .map_err(|error| Failure::failed(format!("cannot make message ids: {error}")))?;
        // A stream spans destinations, and a key should not. The length keeps the parts apart.
        let dedup_stream =
            settings.dedup_id.as_ref().map(|key| format!("{}:{key}@{destination}", key.len()));
        Ok(Self { input, producer, destination, settings, dedup_stream, id_origin, started: 0 })
    }

    /// Gives `None` at the end of the input. If it is dropped, that message is not sent.
    pub(super) async fn start_next(&mut self) -> Result<Option<(Place, Completion)>> {
        let Some((place, Draft { mut message, headers })) = self.input.next().await? else {
            return Ok(None);
        };
        self.started += 1;
        Property::set_all(&self.settings.properties, &mut message)?;
        match self.producer.start_send_with(message, self.options_for(&headers)).await {
            Ok(completion) => Ok(Some((place, completion))),
            Err(error) => Err(Failure::from(error).at(place)),
        }
    }

    fn options_for(&self, headers: &GivenHeaders) -> SendOptions {
        let settings = &self.settings;
        let mut options = SendOptions::new();
        if headers.need_forwarding() {
            let spare_id = MessageId::from_parts(self.id_origin, self.started);
            options = options.forward(&headers.complete(spare_id, self.destination.clone()));
        }
        let flagged_mode = settings.non_persistent.then_some(DeliveryMode::NonPersistent);
        if let Some(mode) = flagged_mode.or(headers.delivery_mode) {
            options = options.delivery_mode(mode);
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
        if let Some(stream) = &self.dedup_stream {
            options = options.dedup_sequence(stream, self.started);
        }
        options
    }
}
