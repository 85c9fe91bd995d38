//! `--dedup-id`: a keyed record of how much of an input has been sent, and of what that was. It
//! commits with the messages, so the same input goes on where it stopped, and another is refused.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jms_api::internal::epoch_millis;
use jms_api::json::Draft;
use jms_api::{Bytes, Destination, Session};
use ring::digest::{Context, Digest, SHA256, digest};

use crate::diagnostics::messages;
use crate::failure::{Failure, Result};

const PREFIX: &str = "send/";
/// A little longer than a provider remembers a stream's numbers.
const KEPT_FOR: Duration = Duration::from_secs((30 * 24 + 1) * 3600);

pub(super) struct Checkpoint {
    key: String,
    /// The record, as this command last read or wrote it.
    stored: Option<Bytes>,
    /// Other ids' records that are past their time.
    stale: Vec<String>,
    /// Of the messages read so far.
    sum: Context,
    count: u64,
    stream: String,
}

/// What a record says.
struct Sent<'a> {
    at: u64,
    count: u64,
    sum: &'a str,
}

impl<'a> Sent<'a> {
    fn read(value: &'a [u8]) -> Option<Self> {
        let mut parts = str::from_utf8(value).ok()?.split(' ');
        let (at, count) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        Some(Self { at, count, sum: parts.next()? })
    }

    fn is_stale(&self) -> bool {
        Duration::from_millis(epoch_millis().saturating_sub(self.at)) > KEPT_FOR
    }
}

fn text_of(sum: Digest) -> String {
    URL_SAFE_NO_PAD.encode(&sum.as_ref()[..18])
}

impl Checkpoint {
    pub(super) async fn load(
        session: &dyn Session,
        id: &str,
        destination: &Destination,
    ) -> Result<Self> {
        // A destination has no newline, so the two parts cannot run together.
        let name = text_of(digest(&SHA256, format!("{destination}\n{id}").as_bytes()));
        let key = format!("{PREFIX}{name}");
        // Each run clears out only the records whose keys begin like its own.
        let mut near = session.records(&key[..=PREFIX.len()]).await?;
        let stored = near.extract_if(.., |one| one.0 == key).map(|(_, value)| value).next();
        near.retain(|(_, value)| Sent::read(value).is_some_and(|sent| sent.is_stale()));
        let stale = near.into_iter().map(|(key, _)| key).collect();
        Ok(Self { key, stored, stale, sum: Context::new(&SHA256), count: 0, stream: name })
    }

    fn sent(&self) -> Option<Sent<'_>> {
        Sent::read(self.stored.as_ref()?).filter(|sent| !sent.is_stale())
    }

    /// How many messages earlier runs have sent.
    pub(super) fn already_sent(&self) -> u64 {
        self.sent().map_or(0, |sent| sent.count)
    }

    /// Notes the input's next message. Gives its stream and number, which keep two runs of one
    /// input at the same moment from both sending it.
    pub(super) fn add(&mut self, draft: &Draft) -> Result<(&str, u64)> {
        let content = postcard::to_stdvec(&(&draft.message, &draft.headers.message_id));
        self.sum.update(&content.map_err(Failure::failed)?);
        self.count += 1;
        if self.count == 1 {
            self.stream += &text_of(self.sum.clone().finish());
        }
        Ok((&self.stream, self.count))
    }

    /// Fails unless the messages read so far are those that were sent.
    pub(super) fn verify(&self) -> Result<()> {
        let Some(sent) = self.sent() else { return Ok(()) };
        if sent.sum == text_of(self.sum.clone().finish()) {
            return Ok(());
        }
        Err(Failure::bad_input(format!(
            "this input does not begin with the {} sent under this --dedup-id; give each input an \
             id of its own",
            messages(sent.count)
        )))
    }

    /// Adds the record of the messages read so far to the session's transaction.
    pub(super) async fn advance(&mut self, session: &mut dyn Session) -> Result<()> {
        if session.records(&self.key).await?.pop().map(|(_, value)| value) != self.stored {
            return Err(Failure::failed("another command is sending under this --dedup-id"));
        }
        self.stale.drain(..).try_for_each(|key| session.delete_record(&key))?;
        let value =
            format!("{} {} {}", epoch_millis(), self.count, text_of(self.sum.clone().finish()));
        Ok(session.put_record(&self.key, self.stored.insert(value.into()).clone())?)
    }
}
