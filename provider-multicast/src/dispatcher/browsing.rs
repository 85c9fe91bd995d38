//! Reading a queue without consuming: a page from each linked peer, merged by place.

use jms_core::Result;
use jms_core::backend::{Answer, Browse, Browsed, Reply, Responder};
use jms_engine::hosting::{Page, Progress};

use super::Dispatcher;
use super::neighbours::Caller;
use super::requests::{Patience, is_unanswered};
use crate::wire::{Request, Response, Seen, Whole};

type Then = Box<dyn FnOnce(&mut Dispatcher, Result<Page>) + Send>;

impl Dispatcher {
    pub(super) fn browse(&mut self, browse: Browse) -> Answer {
        let Browse { queue, selector, as_operator, from, .. } = browse.clone();
        let request = Request::Browse { queue, selector, as_operator, from };
        let requests =
            self.lively_links().into_iter().map(|link| (link, request.clone())).collect();
        let (responder, pending) = Responder::pair();
        self.gather(requests, Patience::Brief, |this, replies| {
            let answered =
                replies.into_iter().filter(|(_, reply)| !reply.as_ref().is_err_and(is_unanswered));
            let others: Vec<_> = answered.map(|(_, reply)| reply.map(page_of)).collect();
            let merge = |this: &mut Self, own| {
                let pages: Result<Vec<Page>> = others.into_iter().chain([own]).collect();
                this.respond(responder, pages.map(merge));
            };
            this.read_page(browse, Box::new(merge));
        });
        Answer::Later(pending)
    }

    pub(super) fn browse_for_remote(&mut self, caller: Caller, browse: Browse) {
        let answer: Then = Box::new(move |this, page| this.answer(caller, page.map(response_of)));
        self.when_uncongested(caller.link, Box::new(|this| this.read_page(browse, answer)));
    }

    fn read_page(&mut self, browse: Browse, then: Then) {
        match self.with_engine(|engine| engine.check_healthy().map(|()| engine.page(&browse))) {
            Ok(Progress::AskAgainAfter(answer)) => {
                self.again_after(answer, |this| this.read_page(browse, then))
            }
            Ok(Progress::Done(page)) => then(self, Ok(page)),
            Err(error) => then(self, Err(error)),
        }
    }
}

/// The merged page ends where the shortest does, and the next starts there for all.
fn merge(pages: Vec<Page>) -> Reply {
    let next = pages.iter().filter_map(|page| page.next).min();
    let mut all: Vec<_> = pages.into_iter().flat_map(|page| page.messages).collect();
    all.retain(|(place, _)| next.is_none_or(|next| *place < next));
    all.sort_by_key(|(place, _)| *place);
    Reply::Page { messages: all.into_iter().map(|(_, message)| message).collect(), next }
}

fn response_of(Page { messages, next }: Page) -> Response {
    let seen = |(place, one): (u64, Browsed)| Seen {
        place,
        delivery_count: one.delivery_count,
        state: one.state,
        last_error: one.last_error,
        next_attempt: one.next_attempt,
        message: Whole(one.envelope),
    };
    Response::Page { messages: messages.into_iter().map(seen).collect(), next }
}

fn page_of(response: Response) -> Page {
    let Response::Page { messages, next } = response else {
        return Page { messages: Vec::new(), next: None };
    };
    let browsed = |one: Seen| {
        let mut browsed = Browsed::new(one.message.0, one.delivery_count, one.state);
        (browsed.last_error, browsed.next_attempt) = (one.last_error, one.next_attempt);
        (one.place, browsed)
    };
    Page { messages: messages.into_iter().map(browsed).collect(), next }
}
