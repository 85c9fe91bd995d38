//! Reading a queue without consuming, through a link that is given copies.

use std::sync::atomic::{AtomicU64, Ordering};

use jms_core::Result;
use jms_core::backend::{Browse, Browsed, MessageState, Reply};

use fe2o3_amqp_types::messaging::Accepted;

use super::illegal_state;
use super::state::{Shared, wall_clock};
use crate::mapping;
use crate::protocol::LinkId;

/// A browser never says that it has gone, so beyond this many the one read longest ago is ended.
const MOST_BROWSERS: usize = 64;
const FIRST_PAGE: u32 = 4;
const LARGEST_PAGE: u32 = 256;
const PAGE_BYTES: usize = 1 << 20;

/// The low bits of a cursor are the next page's size, and the rest number the page.
const SIZE_BITS: u32 = 16;
/// A browser outlives a break in its connection, and its cursor must then be no other's.
static PAGES: AtomicU64 = AtomicU64::new(1);

impl Shared {
    pub(super) async fn browse(&self, browse: Browse) -> Result<Reply> {
        let queue = self.with(|state| state.temporaries.own(&browse.queue))?;
        let (id, size) = match browse.from {
            0 => (self.broker.browse(self, &queue, browse.selector.as_ref()).await?, FIRST_PAGE),
            from => {
                let ended = || {
                    illegal_state(
                        "the browser was ended, for a break in the connection or for newer browsers; begin again",
                    )
                };
                let id = self.with(|state| state.browsers.remove(&from)).ok_or_else(ended)?;
                (id, (from as u16).into())
            }
        };
        let page = self.read_page(id, size).await;
        let (payloads, next) = self.with(|state| {
            let payloads = page.inspect_err(|_| state.retire(id))?;
            let next = (payloads.len() >= size as usize).then(|| {
                let largest = payloads.iter().flatten().map(bytes::Bytes::len).max().unwrap_or(1);
                let size =
                    ((PAGE_BYTES / largest.max(1)) as u32).clamp(1, LARGEST_PAGE.min(size * 4));
                PAGES.fetch_add(1, Ordering::Relaxed) << SIZE_BITS | u64::from(size)
            });
            match next {
                Some(cursor) => drop(state.browsers.insert(cursor, id)),
                None => state.retire(id),
            }
            if state.browsers.len() > MOST_BROWSERS {
                state.browsers.pop_first().into_iter().for_each(|(_, oldest)| state.retire(oldest));
            }
            Ok::<_, jms_core::Error>((payloads, next))
        })?;
        // A selector can be slow, so it runs without the connection's lock.
        let (now, mut shown) = (wall_clock(), Vec::new());
        for payload in payloads.iter().flatten() {
            let one = mapping::read(payload, &queue, now, &self.broker);
            if !one.envelope.headers().is_expired_at(now)
                && browse.selector.as_ref().is_none_or(|selector| selector.matches(&one.envelope))
            {
                shown.push(one);
            }
            tokio::task::coop::consume_budget().await;
        }
        let messages = self.with(|state| {
            let browsed = |one: mapping::Read| {
                let envelope = state.temporaries.as_known(one.envelope);
                Browsed::new(envelope, one.failures.saturating_add(1), MessageState::Ready)
            };
            shown.into_iter().map(browsed).collect()
        });
        Ok(Reply::Page { messages, next })
    }

    async fn read_page(&self, id: LinkId, size: u32) -> Result<Vec<Option<bytes::Bytes>>> {
        let arrivals = self.fetch(id, size).await?;
        let unsettled = arrivals.iter().filter(|one| !one.is_settled).map(|one| one.id).collect();
        self.with(|state| state.endpoint.settle(unsettled, &Accepted {}.into()));
        Ok(arrivals.into_iter().map(|one| one.payload).collect())
    }
}
