//! One client's connection: the loop that joins its frames to the provider's replies.

use std::collections::VecDeque;
use std::sync::Arc;

use fe2o3_amqp_types::messaging::Accepted;
use fe2o3_amqp_types::performatives::Disposition;
use jms_core::backend::{Answer, Command, EventSink, Hello, Reply, SessionId, Transport};
use jms_core::internal::random_bytes;
use jms_core::{Capabilities, Capability, Destination, Result};
use jms_net::admission::Account;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::mpsc;

use super::addresses::{Identity, unsupported};
use super::browsing::Browser;
use super::consuming::Consumer;
use super::crowd::Seat;
use super::handshake::{Guest, turn_away, welcome};
use super::producing::{Producer, Receipt};
use super::transactions::Transactions;
use super::{Core, is_fatal, until_broken};
use crate::protocol::{DeliveryId, Endpoint, LinkId, Request, property};
use crate::wire::Wire;

/// Nothing more is fetched while this much is unwritten, and nothing is read at eight times that.
const MOST_UNWRITTEN_BYTES: usize = 1 << 20;
/// Nothing is read while sends of this size wait for the provider.
const MOST_PENDING_BYTES: usize = 32 << 20;

/// What a reply is to.
pub(super) enum Call {
    /// A send, a cancellation or a commit.
    Transfer(Receipt),
    Fetch {
        link: LinkId,
        round: u64,
    },
    Browse(LinkId),
    /// With the client's disposition, if it waits for our settlement.
    Settle(Option<(u16, SessionId, Box<Disposition>)>),
}

type Replied = (Call, Result<Reply>);

pub(super) struct Connection<'a> {
    pub(super) core: &'a Core,
    pub(super) endpoint: Endpoint,
    pub(super) transport: Arc<dyn Transport>,
    pub(super) account: Account,
    pub(super) identity: Identity,
    /// Whether the client settles all that its application has seen before it leaves, as Qpid JMS does.
    pub(super) reports_what_it_saw: bool,
    /// Whether it has attached a coordinator.
    pub(super) is_transacted: bool,
    capabilities: Capabilities,
    /// The first half of the ids of messages that come with none.
    pub(super) origin: [u8; 16],
    last_number: u64,
    /// By our channel. One is opened when its first link needs it.
    pub(super) sessions: FxHashMap<u16, SessionId>,
    pub(super) producers: FxHashMap<LinkId, Producer>,
    pub(super) consumers: FxHashMap<LinkId, Consumer>,
    pub(super) browsers: FxHashMap<LinkId, Browser>,
    /// Links that are attached only to be closed, which deletes the subscription of this name.
    pub(super) unsubscribers: FxHashMap<LinkId, String>,
    /// The temporary destinations that end with their links.
    pub(super) temporaries: FxHashMap<LinkId, Destination>,
    pub(super) transactions: Transactions,
    /// Outcomes that are still to be told, so that neighbours share a frame.
    pub(super) accepted: Vec<DeliveryId>,
    pub(super) pending_bytes: usize,
    /// The consumers and browsers that may have something to do, each once and in turn.
    due: VecDeque<LinkId>,
    is_due: FxHashSet<LinkId>,
    replies: (mpsc::UnboundedSender<Replied>, mpsc::UnboundedReceiver<Replied>),
}

pub(super) async fn serve(core: &Core, guest: Guest) -> Result<()> {
    let Guest { mut wire, open, account, mut seat, label } = guest;
    let (identity, sink, mut hello) = (Identity::of(&open), EventSink::default(), Hello::default());
    (hello.client_id, hello.process) = (identity.client_id(), Some(label));
    let (events, origin) = (sink.subscribe(), random_bytes()?);
    let (transport, metadata) =
        match account.confine(core.backend.clone()).connect(hello, sink).await {
            Ok(connected) => connected,
            Err(refusal) => return Box::pin(turn_away(core, wire, &open, refusal)).await,
        };
    let capabilities = metadata.capabilities();
    let mut offered = vec!["sole-connection-for-container", "ANONYMOUS-RELAY"];
    offered.extend(capabilities.has(Capability::DeliveryDelay).then_some("DELAYED_DELIVERY"));
    offered.extend(capabilities.has(Capability::SharedSubscriptions).then_some("SHARED-SUBS"));
    let mut connection = Connection {
        core,
        endpoint: welcome(core, &open, &offered, core.largest_message()),
        transport,
        account: account.clone(),
        identity,
        reports_what_it_saw: property(&open, "product") == Some("QpidJMS"),
        is_transacted: false,
        capabilities,
        origin,
        last_number: 0,
        sessions: Default::default(),
        producers: Default::default(),
        consumers: Default::default(),
        browsers: Default::default(),
        unsubscribers: Default::default(),
        temporaries: Default::default(),
        transactions: Default::default(),
        accepted: Vec::new(),
        pending_bytes: 0,
        due: VecDeque::new(),
        is_due: Default::default(),
        // Each reply is to a call that credit or a consumer accounts for.
        replies: mpsc::unbounded_channel(),
    };
    drop(open);
    let ended = tokio::select! {
        biased;
        cause = account.revoked() => Err(cause),
        cause = until_broken(events, drop) => Err(cause),
        cause = core.stopped() => Err(cause),
        ended = connection.run(&mut wire, &mut seat) => ended,
    };
    connection.tell_accepted();
    // Before the client hears of it, so that its client id is free by then.
    drop(connection.transport.call(Command::Close).await);
    connection.endpoint.write_close(ended.as_ref().err());
    drop(seat);
    Box::pin(wire.hang_up(&mut connection.endpoint)).await;
    ended
}

/// Sessions that are still open tell the provider that the client has died.
impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.transport.call(Command::Close);
    }
}

impl Connection<'_> {
    /// Returns when the client has closed the connection.
    async fn run(&mut self, wire: &mut Wire, seat: &mut Seat) -> Result<()> {
        loop {
            while self.may_read(wire)
                && let Some(frame) = wire.next_frame()?
            {
                self.endpoint.handle(&frame);
                self.endpoint.failure.clone().map_or(Ok(()), Err)?;
                while let Some(link) = self.endpoint.stirred.pop() {
                    self.stir(link)?;
                }
                while let Some(request) = self.endpoint.next_request() {
                    match request {
                        Request::Outcome { channel, held, disposition } => {
                            self.on_outcome(channel, held, disposition)?
                        }
                        // In a box, so that an idle connection does not keep the room for it.
                        request => {
                            if Box::pin(self.restructure(request)).await?.is_break() {
                                return Ok(());
                            }
                        }
                    }
                }
            }
            while let Ok((call, reply)) = self.replies.1.try_recv() {
                self.on_reply(call, reply)?;
            }
            let has_more = self.serve_due_links(wire)?;
            self.tell_accepted();
            let outgoing = wire.unwritten(&self.endpoint) + self.endpoint.held_frame_bytes();
            seat.hold(
                outgoing
                    + self.endpoint.partial_bytes()
                    + self.pending_bytes
                    + self.transactions.bytes(),
            )?;

            let may_read = self.may_read(wire);
            let has_more = has_more || (may_read && wire.has_frame());
            tokio::select! {
                biased;
                is_tick = wire.exchange(&mut self.endpoint, may_read) => if is_tick? {
                    self.wake_blocked_consumers();
                },
                Some((call, reply)) = self.replies.1.recv() => self.on_reply(call, reply)?,
                () = tokio::task::coop::consume_budget(), if has_more => {}
            }
        }
    }

    fn may_read(&self, wire: &Wire) -> bool {
        self.pending_bytes < MOST_PENDING_BYTES
            && wire.unwritten(&self.endpoint) < 8 * MOST_UNWRITTEN_BYTES
    }

    fn stir(&mut self, link: LinkId) -> Result<()> {
        while let Some(arrival) =
            self.endpoint.link_mut(link).and_then(|one| one.inbox.arrivals.pop_front())
        {
            self.on_arrival(link, arrival)?;
        }
        if self.unsubscribers.remove(&link).is_some() {
            self.endpoint.expel(
                link,
                &unsupported("a link with no source can only be closed; give the source"),
            );
        }
        if self.producers.contains_key(&link) {
            self.top_up(link);
        } else {
            self.make_due(link);
        }
        Ok(())
    }

    pub(super) fn make_due(&mut self, link: LinkId) {
        if self.is_due.insert(link) {
            self.due.push_back(link);
        }
    }

    /// For a consumer that has waited for the message which has come, and must not lose it to a later one.
    pub(super) fn make_due_first(&mut self, link: LinkId) {
        if !self.is_due.insert(link) {
            self.due.retain(|other| *other != link);
        }
        self.due.push_front(link);
    }

    /// Gives whether any of them can go on at once.
    fn serve_due_links(&mut self, wire: &Wire) -> Result<bool> {
        let has_room = |this: &Self| wire.unwritten(&this.endpoint) < MOST_UNWRITTEN_BYTES;
        for _ in 0..self.due.len() {
            let Some(link) = has_room(self).then(|| self.due.pop_front()).flatten() else { break };
            if self.endpoint.is_held_up(link) {
                self.due.push_back(link);
            } else {
                self.is_due.remove(&link);
                self.serve_consumer(link)?;
                self.serve_browser(link)?;
            }
        }
        Ok(has_room(self) && self.due.iter().any(|link| !self.endpoint.is_held_up(*link)))
    }

    pub(super) fn tell_accepted(&mut self) {
        if !self.accepted.is_empty() {
            self.endpoint.settle(std::mem::take(&mut self.accepted), &Accepted {}.into());
        }
    }

    /// A number for anything that needs one, above all the earlier ones.
    pub(super) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub(super) fn require(&self, capability: Capability) -> Result<()> {
        if self.offers(capability) {
            return Ok(());
        }
        Err(unsupported(format!("the server's provider does not offer {capability}")))
    }

    pub(super) fn offers(&self, capability: Capability) -> bool {
        self.capabilities.has(capability)
    }

    pub(super) fn call(&mut self, command: Command, call: Call) -> Result<()> {
        self.follow(self.transport.call(command), call)
    }

    pub(super) fn follow(&mut self, answer: Answer, call: Call) -> Result<()> {
        match answer {
            Answer::Now(reply) => self.on_reply(call, reply),
            Answer::Later(pending) => {
                let replies = self.replies.0.clone();
                pending.on_reply(move |reply| drop(replies.send((call, reply))));
                Ok(())
            }
        }
    }

    fn on_reply(&mut self, call: Call, reply: Result<Reply>) -> Result<()> {
        match (call, reply) {
            (_, Err(error)) if is_fatal(&error) => return Err(error),
            (Call::Transfer(receipt), reply) => self.on_stored(receipt, reply),
            (Call::Fetch { link, round }, reply) => return self.on_fetched(link, round, reply),
            (Call::Browse(link), reply) => self.on_page(link, reply),
            (Call::Settle(Some((channel, session, disposition))), _) => {
                if self.sessions.get(&channel) == Some(&session) {
                    self.endpoint.agree(channel, *disposition);
                }
            }
            (Call::Settle(None), _) => {}
        }
        Ok(())
    }

    /// Handles one reply, when it comes.
    pub(super) async fn await_reply(&mut self) -> Result<()> {
        match self.replies.1.recv().await {
            Some((call, reply)) => self.on_reply(call, reply),
            None => Ok(()),
        }
    }
}
