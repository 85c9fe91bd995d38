//! A browser, which reads a queue a page at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;

use crate::property_names::{HOLDER, LAST_ERROR, NEXT_ATTEMPT, STATE};
use crate::seam::{Browse, Browsed, Command, Reply};
use crate::session::connection::ConnectionCore;
use crate::session::lifecycle::closed;
use crate::session::shared::SessionCore;
use crate::{BrowseOptions, Browser, Capability, Destination, Page, ReceivedMessage, Result};

pub(super) fn request_for(
    connection: &ConnectionCore,
    queue: &Destination,
    options: BrowseOptions,
) -> Result<Browse> {
    let BrowseOptions { selector, as_operator, subscription, retained } = options;
    let selector = connection.limits.parse_selector(selector.as_deref())?;
    let request =
        Browse { selector, as_operator, subscription, retained, ..Browse::new(queue.clone()) };
    connection.rules().check_browse(&request).map(|()| request)
}

pub(super) async fn read_page(connection: &ConnectionCore, request: &Browse) -> Result<Page> {
    let shown = |browsed: Browsed| {
        let mut message = ReceivedMessage::new(browsed.envelope, browsed.delivery_count);
        if request.as_operator && !request.retained {
            message.stamp(STATE, browsed.state as i32);
            browsed.holder.into_iter().for_each(|holder| message.stamp(HOLDER, holder));
            browsed.last_error.into_iter().for_each(|error| message.stamp(LAST_ERROR, error));
            if let Some(time) = browsed.next_attempt {
                message.stamp(NEXT_ATTEMPT, i64::try_from(time).unwrap_or(i64::MAX));
            }
        }
        message
    };
    loop {
        tokio::task::coop::consume_budget().await;
        match connection.transport.call(Command::Browse(Box::new(request.clone()))).await? {
            Reply::Page { messages, next } => {
                let places = messages.iter().map(|one| one.place).collect::<Option<_>>();
                let places = places
                    .filter(|_| connection.offers(Capability::Inspection))
                    .unwrap_or_default();
                return Ok(Page {
                    messages: messages.into_iter().map(shown).collect(),
                    places,
                    next,
                });
            }
            Reply::AskAgain => tokio::task::yield_now().await,
            _ => return Err(Reply::unexpected("a browse")),
        }
    }
}

pub(super) struct BrowserHandle {
    session: Arc<SessionCore>,
    request: Browse,
    page: VecDeque<ReceivedMessage>,
    is_last_page: bool,
    closed: bool,
}

impl BrowserHandle {
    pub(super) fn open(
        session: &Arc<SessionCore>,
        queue: &Destination,
        options: BrowseOptions,
    ) -> Result<Self> {
        session.check_open()?;
        Ok(Self {
            session: session.clone(),
            request: request_for(&session.connection, queue, options)?,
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
            let Page { messages, next, .. } =
                read_page(&self.session.connection, &self.request).await?;
            (self.page, self.is_last_page) = (messages.into(), next.is_none());
            self.request.from = next.unwrap_or_default();
        }
        Ok(self.page.pop_front())
    }

    async fn close(&mut self) -> Result<()> {
        (self.closed, self.page) = (true, VecDeque::new());
        Ok(())
    }
}

opaque_debug!(BrowserHandle);
