//! Moving the backlog of a subscription that is being replaced to its dead-letter queue.

use fe2o3_amqp_types::messaging::Accepted;
use jms_core::Result;
use jms_core::backend::{DeadLetter, SessionId};

use super::settling::Lettering;
use super::state::{Shared, wall_clock};
use super::{Terms, illegal_state};
use crate::mapping;
use crate::protocol::LinkId;

/// RabbitMQ's messages are at most 16 MiB, by default.
const PAGE: u32 = 32;

impl Shared {
    /// Reads about `most` messages from the link, or all that there are. Each is acknowledged only
    /// once its dead letter is confirmed.
    pub(crate) async fn purge(&self, link: LinkId, terms: &Terms, most: u64) -> Result<()> {
        for _ in 0..most.div_ceil(PAGE.into()) {
            let (page, mut letters) = (self.fetch(link, PAGE).await?, Vec::new());
            for arrival in &page {
                let too_large = || illegal_state("a message of the backlog is too large to move");
                let (payload, now) =
                    (arrival.payload.as_ref().ok_or_else(too_large)?, wall_clock());
                let read = mapping::read(payload, &terms.destination, now, &self.broker);
                if terms.wants(&read, &self.identity.container)
                    && !read.envelope.headers().is_expired_at(now)
                {
                    let (original, reason) = (&read.envelope, DeadLetter::REPLACED);
                    letters.push(self.with(|state| {
                        state.letter_of(original, Some(terms), reason, read.failures)
                    }));
                }
            }
            self.send_all(SessionId(u64::MAX), Lettering::OPERATION, &letters, None).await?;
            let deliveries = page.iter().map(|arrival| arrival.id).collect();
            self.with(|state| state.endpoint.settle(deliveries, &Accepted {}.into()));
            if page.len() < PAGE as usize {
                break;
            }
        }
        self.until_dealt_with(&[link]).await
    }
}
