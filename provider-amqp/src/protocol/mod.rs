//! One end of an open AMQP connection, with no socket or clock. Frames go in, and bytes and changes
//! of its links come out.
//!
//! Sessions, credit, transfers and outcomes are the same at both ends. A client begins and attaches,
//! and a server is asked to, which `serving` adds.
//!
//! `fe2o3-amqp` gives the types and the codec. Its client hides the broker's `open` and the end of a
//! drain, and cannot take credit back, all of which exact receives depend on.

mod errors;
pub(crate) mod frame;
mod links;
mod receiving;
mod sending;
#[cfg(feature = "server")]
mod serving;
pub(crate) mod shape;

use std::collections::{BTreeMap, VecDeque};

use fe2o3_amqp_types::definitions::{Fields, Handle};
use fe2o3_amqp_types::performatives::{
    Begin, ChannelMax, Close, Flow, MaxFrameSize, Open, Performative,
};
use jms_core::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;
use serde_amqp::Value;
use serde_amqp::primitives::{Array, Symbol};

pub(crate) use self::errors::{client_id_in_use, error_of, lost, refusal_of, violation};
use self::frame::{Frame, Kind, LARGEST_FRAME};
pub(crate) use self::links::{Link, LinkId, Phase, receiver, sender};
pub(crate) use self::receiving::{Arrival, DOUBTED_DRAINS, DeliveryId, Revoked};
use self::sending::Unsettled;
pub(crate) use self::sending::{Confirm, Grouping, Outbound, Ticket};
#[cfg(feature = "server")]
pub(crate) use self::serving::{Held, MOST_SESSIONS, Request};

/// In frames. Credit does the bounding, so it is opened again whenever half is used.
const WINDOW: u32 = 16_384;
const SMALLEST_FRAME: usize = 512;
/// Above the largest message that any limit of ours allows.
const LARGEST_MESSAGE: usize = 272 << 20;

/// What runs callers' code, and so must wait until no lock is held.
pub(crate) type Effect = Box<dyn FnOnce() + Send>;

pub(crate) struct Endpoint {
    pub(crate) output: Vec<u8>,
    pub(crate) effects: Vec<Effect>,
    /// Receiving links on which something has happened.
    pub(crate) stirred: Vec<LinkId>,
    pub(crate) revoked: Vec<Revoked>,
    /// Why the connection is over.
    pub(crate) failure: Option<Error>,
    /// What the client has asked for, if this is the server's end.
    #[cfg(feature = "server")]
    requests: Option<VecDeque<Request>>,
    /// A larger one arrives without its payload.
    largest_message: usize,
    /// The size of the messages that have arrived in part.
    partial_bytes: usize,
    largest_frame: usize,
    channel_max: u16,
    /// RabbitMQ answers a drain even when deliveries have used all the credit. And within one
    /// session, sends to a queue hold up its settlements, so the two get sessions of their own.
    is_rabbitmq: bool,
    /// Whether the connection lasts, after the exchange of `close` frames, until the socket ends.
    awaits_hang_up: bool,
    dispositions: u64,
    /// By our channel.
    sessions: Vec<Session>,
    channels: FxHashMap<u16, u16>,
    links: FxHashMap<LinkId, Link>,
    last_link: u64,
}

#[derive(Default)]
struct Session {
    is_begun: bool,
    is_for_sending: bool,
    handle_max: u32,
    handles: BTreeMap<u32, LinkId>,
    remote_handles: FxHashMap<u32, LinkId>,
    next_incoming_id: u32,
    incoming_window: u32,
    next_outgoing_id: u32,
    remote_window: u32,
    next_delivery_id: u32,
    unsettled: BTreeMap<u32, Unsettled>,
    /// Transfers that wait for the broker's window, and (with `false`) what must not pass them.
    held_frames: VecDeque<(bool, Vec<u8>)>,
    held_bytes: usize,
}

fn no_session() -> Error {
    violation("a frame is for no session")
}

pub(crate) fn has(symbols: Option<&Array<Symbol>>, name: &str) -> bool {
    symbols.is_some_and(|all| all.0.iter().any(|one| one.as_str() == name))
}

/// A property of an `open` frame that is text.
pub(crate) fn property<'a>(open: &'a Open, name: &str) -> Option<&'a str> {
    match open.properties.as_ref()?.get(name)? {
        Value::String(text) => Some(text),
        Value::Symbol(symbol) => Some(symbol.as_str()),
        _ => None,
    }
}

/// The `open` frame of either end, which gives the other up after a silence of `patience`.
pub(crate) fn open(container_id: String, patience: std::time::Duration) -> Open {
    Open {
        container_id,
        hostname: None,
        max_frame_size: MaxFrameSize(LARGEST_FRAME as u32),
        channel_max: ChannelMax(u16::MAX),
        // Half, as the standard advises, so that a heartbeat which is late is no failure.
        idle_time_out: u32::try_from(patience.as_millis().div_ceil(2)).ok(),
        outgoing_locales: None,
        incoming_locales: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: Some(fields([
            ("product", "jms-api".into()),
            ("version", env!("CARGO_PKG_VERSION").into()),
        ])),
    }
}

pub(crate) fn symbols(names: &[&str]) -> Option<Array<Symbol>> {
    Some(Array(names.iter().copied().map(Symbol::from).collect()))
}

pub(crate) fn fields<const N: usize>(entries: [(&str, Value); N]) -> Fields {
    entries.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

impl Endpoint {
    /// Begins a session at once, since that is where some brokers refuse a login or a client id.
    pub(crate) fn new(remote: &Open, is_rabbitmq: bool) -> Self {
        let mut endpoint = Self { is_rabbitmq, ..Self::opposite(remote) };
        endpoint.begin(false);
        endpoint
    }

    fn opposite(remote: &Open) -> Self {
        Self {
            #[cfg(feature = "server")]
            requests: None,
            largest_message: LARGEST_MESSAGE,
            partial_bytes: 0,
            output: Vec::new(),
            effects: Vec::new(),
            stirred: Vec::new(),
            revoked: Vec::new(),
            failure: None,
            largest_frame: (remote.max_frame_size.0 as usize).clamp(SMALLEST_FRAME, LARGEST_FRAME),
            channel_max: remote.channel_max.0,
            is_rabbitmq: false,
            awaits_hang_up: false,
            dispositions: 0,
            sessions: Vec::new(),
            channels: FxHashMap::default(),
            links: FxHashMap::default(),
            last_link: 0,
        }
    }

    #[cfg(feature = "server")]
    pub(crate) fn partial_bytes(&self) -> usize {
        self.partial_bytes
    }

    pub(crate) fn is_begun(&self) -> bool {
        self.sessions.first().is_some_and(|session| session.is_begun)
    }

    fn begin(&mut self, is_for_sending: bool) -> u16 {
        let channel = self.sessions.len() as u16;
        let handle_max = self.sessions.first().map_or(0, |first| first.handle_max);
        self.sessions.push(Session {
            handle_max,
            is_for_sending,
            incoming_window: WINDOW,
            ..Session::default()
        });
        self.write_begin(channel, None);
        channel
    }

    fn write_begin(&mut self, channel: u16, remote_channel: Option<u16>) {
        let begin = Begin {
            remote_channel,
            next_outgoing_id: 0,
            incoming_window: WINDOW,
            outgoing_window: i32::MAX as u32,
            handle_max: Handle(u32::MAX),
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
        };
        self.write(channel, &begin);
    }

    fn write(&mut self, channel: u16, performative: &impl serde::Serialize) {
        match frame::encode(performative) {
            Ok(bytes) => frame::write(&mut self.output, Kind::Amqp, channel, &bytes, &[]),
            Err(error) => self.fail(lost(error)),
        }
    }

    pub(crate) fn heartbeat(&mut self) {
        frame::write(&mut self.output, Kind::Amqp, 0, &[], &[]);
    }

    pub(crate) fn close(&mut self, awaits_hang_up: bool) {
        self.awaits_hang_up = awaits_hang_up;
        self.write(0, &Close { error: None });
    }

    /// A flow for the session alone, which also opens its window again.
    fn session_flow(&mut self, channel: u16) -> Flow {
        let session = &mut self.sessions[usize::from(channel)];
        session.incoming_window = WINDOW;
        Flow {
            next_incoming_id: session.is_begun.then_some(session.next_incoming_id),
            incoming_window: WINDOW,
            next_outgoing_id: session.next_outgoing_id,
            outgoing_window: i32::MAX as u32,
            handle: None,
            delivery_count: None,
            link_credit: None,
            available: None,
            drain: false,
            echo: false,
            properties: None,
        }
    }

    pub(crate) fn handle(&mut self, frame: &Frame) {
        if self.failure.is_none()
            && !frame.body.is_empty()
            && let Err(error) = self.try_handle(frame)
        {
            self.fail(error);
        }
    }

    fn try_handle(&mut self, frame: &Frame) -> Result<()> {
        let (performative, payload) = frame.decode()?;
        #[cfg(feature = "server")]
        let Some(performative) = self.handle_as_server(frame.channel, performative)? else {
            return Ok(());
        };
        let channel = self.channels.get(&frame.channel).copied();
        let channel = || channel.ok_or_else(no_session);
        match performative {
            Performative::Transfer(transfer) => self.on_transfer(channel()?, transfer, payload),
            Performative::Disposition(disposition) => {
                channel().map(|own| self.on_disposition(own, disposition))
            }
            Performative::Flow(flow) => self.on_flow(channel()?, &flow),
            Performative::Attach(attach) => self.on_attach(channel()?, attach),
            Performative::Detach(detach) => self.on_detach(channel()?, &detach),
            Performative::Begin(begin) => self.on_begin(frame.channel, &begin),
            Performative::End(end) => Err(self.on_end(channel()?, error_of(end.error.as_ref()))),
            Performative::Close(_) if self.awaits_hang_up => Ok(()),
            Performative::Close(close) => Err(error_of(close.error.as_ref())),
            Performative::Open(_) => Err(violation("it opened twice")),
        }
    }

    fn on_begin(&mut self, remote_channel: u16, begin: &Begin) -> Result<()> {
        let own = begin
            .remote_channel
            .and_then(|own| Some((own, self.sessions.get_mut(usize::from(own))?)));
        let (own, session) =
            own.filter(|(_, one)| !one.is_begun).ok_or_else(|| violation("it began a session"))?;
        (session.is_begun, session.handle_max) = (true, begin.handle_max.0);
        (session.next_incoming_id, session.remote_window) =
            (begin.next_outgoing_id, begin.incoming_window);
        self.channels.insert(remote_channel, own);
        Ok(())
    }

    fn on_flow(&mut self, channel: u16, flow: &Flow) -> Result<()> {
        let session = &mut self.sessions[usize::from(channel)];
        let in_transit = session.next_outgoing_id.wrapping_sub(flow.next_incoming_id.unwrap_or(0));
        let was_shut = session.remote_window == 0;
        session.remote_window = flow.incoming_window.saturating_sub(in_transit);
        if let Some(id) =
            flow.handle.as_ref().and_then(|handle| session.remote_handles.get(&handle.0).copied())
        {
            if self.links.get(&id).is_some_and(|link| link.is_sender) {
                self.on_credit(id, flow);
            } else {
                self.on_senders_flow(id, flow);
            }
        }
        if was_shut {
            self.resume_sending(channel);
        }
        Ok(())
    }

    /// Ends the connection. A send that has no outcome yet is in doubt.
    pub(crate) fn fail(&mut self, cause: Error) {
        if self.failure.is_some() {
            return;
        }
        let error = lost(format!("the connection to the broker has ended: {cause}"));
        self.failure = Some(cause);
        let mut ids: Vec<_> = self.links.keys().copied().collect();
        ids.sort_unstable();
        ids.into_iter().for_each(|id| self.end_link(id, error.clone()));
    }

    /// The failure, as every call reports it.
    pub(crate) fn check_open(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |cause| {
            Err(Error::new(
                ErrorKind::ConnectionLost,
                format!("the connection to the broker has ended: {cause}"),
            ))
        })
    }
}
