//! Links that copy a queue's messages, and consume none.

use std::collections::VecDeque;

use jms_core::Result;
use jms_core::backend::{Browse, Browsed, Command, Reply};

use super::connection::{Call, Connection};
use crate::protocol::LinkId;

pub(super) struct Browser {
    /// The request for the next page, if there is one.
    next: Option<Browse>,
    page: VecDeque<Browsed>,
    is_asking: bool,
    is_presettled: bool,
}

impl Connection<'_> {
    /// Reads the first page, so that a refusal is the link's.
    pub(super) async fn begin_browsing(
        &mut self,
        link: LinkId,
        browse: Browse,
        is_presettled: bool,
    ) -> Result<()> {
        let reply = self.transport.call(Command::Browse(Box::new(browse.clone()))).await?;
        self.browsers.insert(
            link,
            Browser { next: Some(browse), page: VecDeque::new(), is_asking: true, is_presettled },
        );
        self.on_page(link, Ok(reply));
        Ok(())
    }

    pub(super) fn on_page(&mut self, link: LinkId, reply: Result<Reply>) {
        let Some(browser) = self.browsers.get_mut(&link) else { return };
        browser.is_asking = false;
        match reply {
            Ok(Reply::Page { messages, next }) => {
                browser.page = messages.into();
                browser.next = browser.next.take().zip(next).map(|(mut browse, from)| {
                    browse.from = from;
                    browse
                });
            }
            Ok(_) => {}
            Err(error) => {
                self.browsers.remove(&link);
                self.endpoint.expel(link, &error);
            }
        }
        self.make_due(link);
    }

    /// A client takes a drain that brings nothing for the end, so only the last page ends one.
    pub(super) fn serve_browser(&mut self, link: LinkId) -> Result<()> {
        while let Some(browser) = self.browsers.get_mut(&link)
            && self.endpoint.link(link).is_some_and(|own| own.credit() > 0)
        {
            let Some(Browsed { envelope, delivery_count, .. }) = browser.page.pop_front() else {
                let Some(browse) = browser.next.clone() else { break };
                if std::mem::replace(&mut browser.is_asking, true) {
                    return Ok(());
                }
                return self.call(Command::Browse(Box::new(browse)), Call::Browse(link));
            };
            let is_presettled = browser.is_presettled;
            match self.payload_for(link, &envelope, delivery_count, self.transport.wall_clock()) {
                Ok(payload) => self.endpoint.deliver(link, &payload, is_presettled, None),
                Err(error) => self.on_page(link, Err(error)),
            }
        }
        if self.browsers.contains_key(&link) {
            self.endpoint.finish_drain(link);
        }
        Ok(())
    }
}
