//! A message that is sent again and again.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::Recurrence;
use crate::property_names::{DELAY_KEY, SCHEDULE, SCHEDULED_TIME};
use crate::runtime::{millis_after, time_of};
use crate::{Destination, Envelope, Headers, Message, MessageId, Priority};

/// A message that the provider sends at each occurrence of a [`Recurrence`], once, however many
/// processes have stored the schedule. [`Session::put_schedule`](crate::Session::put_schedule)
/// stores it.
///
/// ```
/// use jms_api::prelude::*;
/// use jms_api::{Recurrence, Schedule};
///
/// # #[tokio::main] async fn main() -> jms_api::Result<()> {
/// # let connection = jms_api::connect("mem://").await?;
/// # let session = connection.create_session(AckMode::Auto).await?;
/// let nightly = Recurrence::cron("0 2 * * *", "Europe/Berlin")?;
/// let reports = Destination::queue("reports")?;
/// session.put_schedule(Schedule::new("sales", nightly, &reports, Message::text("sales"))).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use]
pub struct Schedule {
    /// The name, which all clients of a store share.
    pub name: String,
    /// When the message is sent.
    pub recurrence: Recurrence,
    /// A lasting queue or topic.
    pub destination: Destination,
    /// What is sent. It is always persistent.
    pub message: Message,
    /// What becomes of the occurrences that pass while the provider is down.
    pub catch_up: CatchUp,
    /// The priority of each message.
    pub priority: Priority,
    /// How long each message lives. Zero is for ever.
    pub time_to_live: Duration,
}

/// What becomes of the occurrences of a [`Schedule`] that pass while the provider is down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CatchUp {
    /// They give one message, which has the time of the latest.
    #[default]
    Once,
    /// Each gives its message, oldest first.
    All,
    /// They give none, unless the latest was within the last minute.
    None,
}

impl CatchUp {
    /// `once`, `all` or `none`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Once => "once",
            Self::All => "all",
            Self::None => "none",
        }
    }
}

/// Reads `once`, `all` or `none`.
impl std::str::FromStr for CatchUp {
    type Err = crate::Error;

    fn from_str(text: &str) -> crate::Result<Self> {
        let known =
            [Self::Once, Self::All, Self::None].into_iter().find(|one| one.as_str() == text);
        known.ok_or_else(|| crate::Error::invalid("expected once, all or none"))
    }
}

impl Schedule {
    /// A schedule with the default priority, whose messages do not expire.
    pub fn new(
        name: impl Into<String>,
        recurrence: Recurrence,
        destination: &Destination,
        message: Message,
    ) -> Self {
        Self {
            name: name.into(),
            recurrence,
            destination: destination.clone(),
            message,
            catch_up: CatchUp::default(),
            priority: Priority::DEFAULT,
            time_to_live: Duration::ZERO,
        }
    }

    /// Sets what becomes of missed occurrences.
    pub fn catch_up(mut self, catch_up: CatchUp) -> Self {
        self.catch_up = catch_up;
        self
    }

    /// Sets the priority of each message.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// Discards each message that is still undelivered this long after it was sent.
    pub fn time_to_live(mut self, lifetime: Duration) -> Self {
        self.time_to_live = lifetime;
        self
    }

    /// For a provider: the message of the occurrence at `scheduled`, as sent at `now`. Both are in
    /// milliseconds since the Unix epoch.
    #[doc(hidden)]
    pub fn occurrence(&self, origin: [u8; 16], scheduled: u64, now: u64) -> Envelope {
        let id = MessageId::from_parts(origin, scheduled);
        let (mut headers, mut message) =
            (Headers::new(id, self.destination.clone(), now), self.message.clone());
        headers.priority = self.priority;
        if !self.time_to_live.is_zero() {
            headers.expiration = millis_after(now, self.time_to_live);
        }
        message.remove_property(DELAY_KEY);
        message.set_original(bytes::Bytes::new());
        message.stamp(SCHEDULE, &self.name);
        message.stamp(SCHEDULED_TIME, scheduled.cast_signed());
        Envelope::new(headers, message)
    }

    /// For a provider that has been running since `awake_since`: the occurrence to deal with when
    /// `next` is due, and whether to send it.
    #[doc(hidden)]
    pub fn catch_up_from(&self, next: u64, awake_since: u64) -> (u64, bool) {
        /// An occurrence that is no older than this is not skipped.
        const GRACE_MILLIS: u64 = 60_000;
        if next >= awake_since || self.catch_up == CatchUp::All {
            return (next, true);
        }
        let latest = self.recurrence.latest_millis(next, awake_since - 1);
        (latest, self.catch_up != CatchUp::None || latest + GRACE_MILLIS >= awake_since)
    }

    /// Roughly the memory that it takes, for budgets.
    pub fn footprint(&self) -> usize {
        /// A parsed cron line is most of this.
        const FIXED_BYTES: usize = 8 << 10;
        const PART_BYTES: usize = 128;
        let original = self.message.original().map_or(0, bytes::Bytes::len);
        FIXED_BYTES + original + self.message.size() + PART_BYTES * self.message.properties().len()
    }
}

/// A schedule that a provider has stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StoredSchedule {
    /// The schedule.
    pub schedule: Schedule,
    /// The first occurrence that has not been sent, in milliseconds since the Unix epoch.
    pub next: u64,
}

impl StoredSchedule {
    /// Joins the parts.
    pub fn new(schedule: Schedule, next: u64) -> Self {
        Self { schedule, next }
    }

    /// The occurrences that have not been sent, in order.
    pub fn upcoming(&self) -> impl Iterator<Item = SystemTime> {
        let after = |time: &u64| self.schedule.recurrence.millis_after(*time);
        std::iter::successors(Some(self.next), after).map_while(time_of)
    }
}
