//! Numbers by which the target knows a repeat, and the records that carry them across a kill.
//!
//! Each message gets the next number of a stream, which costs the target the same memory however
//! long it gets. The number is recorded before the message is sent, and the record is deleted as
//! the source lets go of the message. One that is delivered again finds its number by its
//! fingerprint, in whatever order it comes, while a later copy of it gets a new one.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use jms_core::internal::{epoch_millis, random_bytes};
use jms_core::{Body, Capabilities, Capability, ReceivedMessage, Result, Session};

use super::in_flight::InFlight;

/// A target has forgotten a stream by then.
const USELESS_AFTER_MILLIS: u64 = 30 * 24 * 60 * 60 * 1000;
/// Records of messages that never came again, since they expired or were purged. Forgetting one can
/// only cause a repeat.
const MOST_LEFT_OVER: usize = 8 * super::LARGEST_BATCH;

pub(super) struct Ticket {
    pub(super) stream: Arc<str>,
    pub(super) number: u64,
    fingerprint: String,
    written_at: u64,
    is_recorded: bool,
}

/// The numbers that a bridge gives out. Once a batch has been abandoned it starts another stream,
/// since a target forgets which numbers it has missed when enough later ones are missed too.
pub(super) struct Stream {
    name: Arc<str>,
    last: u64,
}

impl Stream {
    pub(super) fn new() -> Result<Self> {
        Ok(Self { name: hex::encode(random_bytes::<12>()?).into(), last: 0 })
    }

    /// Numbers the messages that have no number yet.
    pub(super) fn number(&mut self, batch: &mut [InFlight]) {
        let written_at = epoch_millis();
        for in_flight in batch.iter_mut().filter(|in_flight| in_flight.ticket.is_none()) {
            self.last += 1;
            let (stream, number) = (self.name.clone(), self.last);
            let fingerprint = fingerprint(&in_flight.delivery);
            in_flight.ticket =
                Some(Ticket { stream, number, fingerprint, written_at, is_recorded: false });
        }
    }
}

impl Ticket {
    fn key(&self, prefix: &str) -> String {
        format!("{prefix}{}/{}", self.stream, self.number)
    }

    fn value(&self) -> String {
        format!("{} {}", self.written_at, self.fingerprint)
    }

    fn read(key_after_prefix: &str, value: &[u8]) -> Option<Self> {
        let (stream, number) = key_after_prefix.split_once('/')?;
        let (written_at, fingerprint) = str::from_utf8(value).ok()?.split_once(' ')?;
        Some(Self {
            stream: stream.into(),
            number: number.parse().ok()?,
            fingerprint: fingerprint.to_owned(),
            written_at: written_at.parse().ok()?,
            is_recorded: true,
        })
    }
}

/// The records of one route, through a transacted session that does nothing else.
pub(super) struct Numbering<'a> {
    pub(super) session: &'a mut dyn Session,
    pub(super) prefix: &'a str,
}

pub(super) fn prefix_of(route: &str) -> String {
    format!("bridge/{route}/")
}

pub(super) fn can_be_kept_by(provider: Capabilities) -> bool {
    provider.has(Capability::Transactions) && provider.has(Capability::KeyedRecords)
}

/// The keys of a batch's records.
pub(super) fn keys_of(batch: &[InFlight], prefix: &str) -> Vec<String> {
    let tickets = batch.iter().filter_map(|in_flight| in_flight.ticket.as_ref());
    tickets.filter(|ticket| ticket.is_recorded).map(|ticket| ticket.key(prefix)).collect()
}

impl Numbering<'_> {
    /// Gives every message a number, and returns when those are on record.
    pub(super) async fn enter(
        &mut self,
        batch: &mut [InFlight],
        stream: &mut Stream,
    ) -> Result<()> {
        let useless = self.recall(batch).await?;
        stream.number(batch);
        let tickets = batch.iter_mut().filter_map(|in_flight| in_flight.ticket.as_mut());
        let new: Vec<_> = tickets.filter(|ticket| !ticket.is_recorded).collect();
        if new.is_empty() && useless.is_empty() {
            return Ok(());
        }
        let mut transaction = self.session.transaction();
        useless.iter().try_for_each(|key| transaction.delete_record(key))?;
        new.iter()
            .try_for_each(|one| transaction.put_record(&one.key(self.prefix), one.value()))?;
        transaction.commit().await?;
        new.into_iter().for_each(|ticket| ticket.is_recorded = true);
        Ok(())
    }

    /// Finds the numbers of messages that were under way before. Gives keys to delete.
    async fn recall(&self, batch: &mut [InFlight]) -> Result<Vec<String>> {
        if !batch.iter().any(may_have_had_a_ticket) {
            return Ok(Vec::new());
        }
        let records = self.session.records(self.prefix).await?;
        let read =
            records.iter().map(|(key, value)| Ticket::read(key.strip_prefix(self.prefix)?, value));
        let useless = hand_back(&mut read.flatten().collect(), batch);
        Ok(useless.iter().map(|ticket| ticket.key(self.prefix)).collect())
    }

    pub(super) async fn strike(&mut self, keys: &[String]) -> Result<()> {
        let mut transaction = self.session.transaction();
        keys.iter().try_for_each(|key| transaction.delete_record(key))?;
        transaction.commit().await
    }
}

fn may_have_had_a_ticket(in_flight: &InFlight) -> bool {
    in_flight.ticket.is_none() && in_flight.delivery.is_redelivered()
}

/// Gives tickets back to the messages that have come again. Takes out those that are of no more
/// use too, and returns them.
pub(super) fn hand_back(tickets: &mut Vec<Ticket>, batch: &mut [InFlight]) -> Vec<Ticket> {
    if !batch.iter().any(may_have_had_a_ticket) {
        return Vec::new();
    }
    tickets.sort_by_key(|ticket| (ticket.written_at, ticket.number));
    let mut known: HashMap<String, VecDeque<Ticket>> = HashMap::new();
    for ticket in tickets.drain(..) {
        known.entry(ticket.fingerprint.clone()).or_default().push_back(ticket);
    }
    for in_flight in batch.iter_mut().filter(|in_flight| may_have_had_a_ticket(in_flight)) {
        in_flight.ticket =
            known.get_mut(&fingerprint(&in_flight.delivery)).and_then(VecDeque::pop_front);
    }
    tickets.extend(known.into_values().flatten());
    take_useless(tickets)
}

pub(super) fn take_useless(tickets: &mut Vec<Ticket>) -> Vec<Ticket> {
    tickets.sort_by_key(|ticket| ticket.written_at);
    let oldest_of_use = epoch_millis().saturating_sub(USELESS_AFTER_MILLIS);
    let too_old = tickets.partition_point(|ticket| ticket.written_at < oldest_of_use);
    tickets.drain(..too_old.max(tickets.len().saturating_sub(MOST_LEFT_OVER))).collect()
}

/// The id, and a checksum that tells apart different messages with one id.
fn fingerprint(received: &ReceivedMessage) -> String {
    let (message, mut sum) = (received.envelope().message(), Checksum::default());
    let (body, bulk): (_, &[u8]) = match message.body() {
        Body::Text(Some(text)) => (None, text.as_bytes()),
        Body::Bytes(bytes) => (None, bytes),
        Body::Object(object) => (None, object.data()),
        other => (Some(other), &[]),
    };
    sum.0.update(bulk);
    let headers = received.headers();
    let rest = (
        (&headers.destination, headers.delivery_mode, headers.priority, headers.expiration),
        (message.correlation_id(), message.reply_to(), message.message_type()),
        (body, message.properties().collect::<Vec<_>>()),
    );
    // Neither these types nor the sink can fail.
    _ = serde_json::to_writer(&mut sum, &rest);
    format!("{:08x} {}", sum.0.finalize(), headers.message_id)
}

#[derive(Default)]
struct Checksum(crc32fast::Hasher);

impl io::Write for Checksum {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
