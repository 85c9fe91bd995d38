//! What an operator does to destinations.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::path::Path;

use async_trait::async_trait;

use crate::{
    BrowseOptions, ConnectionStats, Destination, Error, ErrorKind, Page, Progress, Receipt, Result,
    Stats, StoreSettings, Swept,
};

/// Inspects and manages a provider's destinations. [`Connection::admin`](crate::Connection::admin)
/// gives one. On `multicast://` it acts on what this peer holds.
///
/// Purging, moving, redriving and deleting go in steps of up to 2,048 messages, each of which is a
/// transaction, so a failure or a kill loses nothing and the call can be made again. They take
/// delayed messages too, work on a paused queue, and leave whatever arrives after they have begun.
/// An error says how many messages had been touched. A temporary destination, or a topic where
/// a queue is needed, fails with `InvalidDestination`.
///
/// Cancel safety: the step that is under way ends whole, and no other follows. For an exact count,
/// use [`Progress::stop`] instead.
///
/// ```
/// use jms_api::prelude::*;
/// use jms_api::Selection;
///
/// # #[tokio::main] async fn main() -> jms_api::Result<()> {
/// # let connection = jms_api::connect("mem://").await?;
/// let dead_letters = Destination::queue("orders")?.dead_letter_queue();
/// let european = Selection::new().selector("region = 'eu'");
/// let redriven = connection.admin().redrive(&dead_letters, european).await?;
/// println!("{} orders have another chance", redriven.messages);
/// # Ok(()) }
/// ```
#[async_trait]
pub trait Admin: Debug + Send + Sync {
    /// Every subscription, and every queue that has messages or consumers or is paused, sorted by
    /// destination. The entries need not be of one instant.
    async fn stats(&self) -> Result<Vec<Stats>>;

    /// The policies and bounds that the store keeps.
    async fn settings(&self) -> Result<StoreSettings> {
        Err(not_passed_on("settings"))
    }

    /// The bytes that the store takes on disk, which is 0 for one in memory.
    async fn disk_usage(&self) -> Result<u64> {
        Err(not_passed_on("disk_usage"))
    }

    /// Reads about `limit` messages as a [`Browser`](crate::Browser) does, from 0 or from where the
    /// page before said. It keeps nothing open between two pages.
    async fn browse(
        &self,
        _destination: &Destination,
        _options: BrowseOptions,
        _from: u64,
        _limit: u32,
    ) -> Result<Page> {
        Err(not_passed_on("browse"))
    }

    /// Ends the wait of messages that are backing off or snoozed. They keep their count of attempts.
    async fn retry(&self, _queue: &Destination, _selection: Selection) -> Result<Swept> {
        Err(not_passed_on("retry"))
    }

    /// Sends a schedule's message now, beside its occurrences. `None` if there is no such schedule.
    async fn run_schedule(&self, _name: &str) -> Result<Option<Receipt>> {
        Err(not_passed_on("run_schedule"))
    }

    /// The provider's connections, oldest first.
    async fn connections(&self) -> Result<Vec<ConnectionStats>> {
        Err(not_passed_on("connections"))
    }

    /// Ends a connection as if its client had died, so that what it holds is delivered again. A client
    /// that restores its connection comes back under another id. False if there is no such connection.
    async fn close_connection(&self, _id: u64) -> Result<bool> {
        Err(not_passed_on("close_connection"))
    }

    /// Discards a queue's messages.
    async fn purge(&self, queue: &Destination, selection: Selection) -> Result<Swept>;

    /// Moves a queue's messages to a queue or a topic, in order. They keep their other headers,
    /// and begin a fresh count of deliveries. It fails when the target is full, whatever that does
    /// to a send.
    async fn move_messages(
        &self,
        from: &Destination,
        to: &Destination,
        selection: Selection,
    ) -> Result<Swept>;

    /// As [`move_messages`](Self::move_messages), sending each dead letter back to its queue, or to
    /// the one subscription that gave up on it, without its `JMS_DeadLetter` properties.
    async fn redrive(&self, dead_letters: &Destination, selection: Selection) -> Result<Swept>;

    /// Holds delivery from a queue, or from the subscriptions to exactly this topic or pattern.
    /// Sends go on, and so does expiry. A store stays paused across restarts.
    async fn pause(&self, destination: &Destination) -> Result<()>;

    /// Ends a pause, if there is one.
    async fn resume(&self, destination: &Destination) -> Result<()>;

    /// Discards a queue's messages, or the durable subscriptions to exactly this topic or pattern,
    /// and ends any pause. Gives the number of messages. It fails while there are consumers.
    async fn delete(&self, destination: &Destination, progress: Progress) -> Result<u64>;

    /// Copies a store on this machine into a new or empty directory, which can then be opened as a
    /// store. The copy has all that was confirmed before the call, and no transaction in part.
    /// Gives its size in bytes, which is also what `progress` counts.
    ///
    /// It fails with `Unsupported` if the URL names no store on this machine.
    ///
    /// Cancel safety: the copying stops, and what it leaves does not open.
    async fn backup(&self, directory: &Path, progress: Progress) -> Result<u64>;
}

fn not_passed_on(method: &str) -> Error {
    let description = format!("this wrapper of an Admin does not pass {method} on; add that to it");
    Error::new(ErrorKind::Unsupported, description)
}

/// Which messages an [`Admin`] purges, moves, redrives or retries.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Selection {
    pub(crate) selector: Option<String>,
    pub(crate) subscription: Option<u64>,
    pub(crate) places: Option<BTreeSet<u64>>,
    pub(crate) limit: Option<u64>,
    pub(crate) dry_run: bool,
    pub(crate) progress: Progress,
}

impl Selection {
    /// Every message that no consumer holds.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those for which this [`Selector`](crate::Selector) is true.
    pub fn selector(mut self, selector: impl Into<String>) -> Self {
        self.selector = Some(selector.into());
        self
    }

    /// Those of the subscription with this [id](Stats::subscription_id). Name its topic in place of a
    /// queue.
    pub fn subscription(mut self, id: u64) -> Self {
        self.subscription = Some(id);
        self
    }

    /// Only those at these [places](Page::places). That tells apart messages whose senders have given
    /// them the same id.
    pub fn places(mut self, places: impl IntoIterator<Item = u64>) -> Self {
        self.places = Some(places.into_iter().collect());
        self
    }

    /// Only this many, the first in the order of delivery.
    pub fn limit(mut self, messages: u64) -> Self {
        self.limit = Some(messages);
        self
    }

    /// Only counts them.
    pub fn dry_run(mut self) -> Self {
        self.dry_run = true;
        self
    }

    /// Counts the messages that have been examined there.
    pub fn progress(mut self, progress: Progress) -> Self {
        self.progress = progress;
        self
    }
}
