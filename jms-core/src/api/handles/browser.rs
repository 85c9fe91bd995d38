//! A browser, which reads a queue a page at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;

use crate::property_names::{HOLDER, LAST_ERROR, NEXT_ATTEMPT, STATE};
use crate::seam::{Browse, Browsed, Command, Reply};
use crate::session::lifecycle::closed;
use crate::session::shared::SessionCore;
use crate::{
    BrowseOptions, Browser, Capability, Destination, Error, ErrorKind, ReceivedMessage, Result,
};

pub(super) struct BrowserHandle {
    session: Arc<SessionCore>,
    request: Browse,
    page: VecDeque<Browsed>,
    is_last_page: bool,
    closed: bool,
}

impl BrowserHandle {
    pub(super) fn open(
        session: &Arc<SessionCore>,
        queue: &Destination,
        BrowseOptions { selector, as_operator }: BrowseOptions,
    ) -> Result<Self> {
        session.check_open()?;
        let connection = &session.connection;
        connection.require(Capability::Browsing)?;
        connection.limits.check_destination(queue)?;
        if queue.is_topic() {
            let description = format!("{queue} cannot be browsed; name a queue");
            return Err(Error::new(ErrorKind::InvalidDestination, description));
        }
        let selector = connection.limits.parse_selector(selector.as_deref())?;
        if selector.is_some() {
            connection.require(Capability::QueueSelectors)?;
        }
        if as_operator {
            connection.require(Capability::OperatorBrowsing)?;
        }
        Ok(Self {
            session: session.clone(),
            request: Browse { selector, as_operator, ..Browse::new(queue.clone()) },
            page: VecDeque::new(),
            is_last_page: false,
            closed: false,
        })
    }
}

#[async_trait]
impl Browser for BrowserHandle {
    fn queue(&self) -> &Destination {
        &self.request.queue
    }

    async fn next(&mut self) -> Result<Option<ReceivedMessage>> {
        self.session.check_open()?;
        if self.closed {
            return Err(closed("browser"));
        }
        while self.page.is_empty() && !self.is_last_page {
            tokio::task::coop::consume_budget().await;
            match self.session.call(Command::Browse(Box::new(self.request.clone()))).await? {
                Reply::Page { messages, next } => {
                    self.page = messages.into();
                    self.is_last_page = next.is_none();
                    self.request.from = next.unwrap_or_default();
                }
                Reply::AskAgain => tokio::task::yield_now().await,
                _ => return Err(Reply::unexpected("a browse")),
            }
        }
        Ok(self.page.pop_front().map(|browsed| {
            let mut message = ReceivedMessage::new(browsed.envelope, browsed.delivery_count);
            if self.request.as_operator {
                message.stamp(STATE, browsed.state as i32);
                browsed.holder.into_iter().for_each(|holder| message.stamp(HOLDER, holder));
                browsed.last_error.into_iter().for_each(|error| message.stamp(LAST_ERROR, error));
                if let Some(time) = browsed.next_attempt {
                    message.stamp(NEXT_ATTEMPT, i64::try_from(time).unwrap_or(i64::MAX));
                }
            }
            message
        }))
    }

    async fn close(&mut self) -> Result<()> {
        (self.closed, self.page) = (true, VecDeque::new());
        Ok(())
    }
}

opaque_debug!(BrowserHandle);
