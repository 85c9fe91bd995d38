//! A blocking AMQP client that says exactly what a test tells it to.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use fe2o3_amqp_types::definitions::{self, Handle, Role};
use fe2o3_amqp_types::messaging::{DeliveryState, Source, Target, TargetArchetype};
use fe2o3_amqp_types::performatives::*;
use fe2o3_amqp_types::sasl::{SaslCode, SaslInit, SaslOutcome};
use fe2o3_amqp_types::transaction::{
    Coordinator, Declare, Discharge, TransactionId, TransactionalState,
};
use serde::Serialize;
use serde_amqp::primitives::{Array, Symbol};
use serde_amqp::{Value, from_slice, to_vec};

pub(crate) const AMQP: &[u8] = b"AMQP\0\x01\0\0";
const WINDOW: u32 = 1 << 30;

pub(crate) struct Client {
    pub(crate) socket: TcpStream,
    next_delivery: u32,
    frames_in: u32,
    /// By handle: the deliveries that it has had, or given credit up for.
    counts: Vec<u32>,
    arrived: VecDeque<Got>,
    partial: Vec<u8>,
    /// What is kept back for one write.
    gathered: Option<Vec<u8>>,
}

#[derive(Debug)]
pub(crate) struct Got {
    pub(crate) id: u32,
    pub(crate) payload: Vec<u8>,
}

impl Got {
    /// The text of a message that [`text`] made.
    pub(crate) fn text(&self) -> String {
        let at = self.payload.windows(3).rposition(|three| three == b"\0Sw").unwrap();
        from_slice(&self.payload[at + 3..]).unwrap()
    }

    /// The header's count of earlier deliveries.
    pub(crate) fn failures(&self) -> u32 {
        let fields: Vec<Value> =
            from_slice(&self.payload[3..5 + usize::from(self.payload[4])]).unwrap();
        if let Some(Value::Uint(count)) = fields.get(4) { *count } else { 0 }
    }

    pub(crate) fn has(&self, bytes: impl AsRef<[u8]>) -> bool {
        self.payload.windows(bytes.as_ref().len()).any(|one| one == bytes.as_ref())
    }
}

pub(crate) fn section(code: u8, value: &impl Serialize) -> Vec<u8> {
    [vec![0, 0x53, code], to_vec(value).unwrap()].concat()
}

/// A durable message.
pub(crate) fn text(text: &str) -> Vec<u8> {
    [section(0x70, &vec![Value::Bool(true)]), section(0x77, &text)].concat()
}

pub(crate) fn symbols(names: &[&str]) -> Option<Array<Symbol>> {
    Some(Array(names.iter().copied().map(Symbol::from).collect()))
}

pub(crate) fn source(address: &str) -> Source {
    Source { address: Some(address.into()), ..Source::default() }
}

pub(crate) fn open_as(container: &str) -> Open {
    from_slice(&section(0x10, &vec![Value::from(container)])).unwrap()
}

pub(crate) fn frame(kind: u8, channel: u16, body: &impl Serialize, payload: &[u8]) -> Vec<u8> {
    let body = to_vec(body).unwrap();
    let size = (8 + body.len() + payload.len()) as u32;
    [&size.to_be_bytes()[..], &[2, kind], &channel.to_be_bytes(), &body, payload].concat()
}

pub(crate) fn begin() -> Begin {
    from_slice(&section(
        0x11,
        &vec![Value::Null, Value::Uint(0), Value::Uint(WINDOW), Value::Uint(WINDOW)],
    ))
    .unwrap()
}

pub(crate) fn link(name: &str, role: Role) -> Attach {
    let fields = vec![Value::from(name), Value::Uint(0), Value::Bool(role == Role::Receiver)];
    Attach { initial_delivery_count: Some(0), ..from_slice(&section(0x12, &fields)).unwrap() }
}

/// The condition and the description.
pub(crate) fn told(error: Option<definitions::Error>) -> String {
    error.map_or_else(String::new, |error| {
        let Ok(Value::Symbol(condition)) = serde_amqp::to_value(&error.condition) else { panic!() };
        format!("{}: {}", condition.as_str(), error.description.unwrap_or_default())
    })
}

pub(crate) fn refusal(state: DeliveryState) -> String {
    let DeliveryState::Rejected(rejected) = state else { panic!("{state:?} is no refusal") };
    told(rejected.error)
}

impl Client {
    pub(crate) fn silent(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        socket.set_nodelay(true).unwrap();
        Self {
            socket,
            next_delivery: 0,
            frames_in: 0,
            counts: Vec::new(),
            arrived: VecDeque::new(),
            partial: Vec::new(),
            gathered: None,
        }
    }

    pub(crate) fn connect(address: SocketAddr) -> Self {
        Self::open(address, None, &open_as("test")).unwrap()
    }

    pub(crate) fn log_in(address: SocketAddr, user: &str) -> Self {
        Self::open(address, Some((user, &format!("{user}-word"))), &open_as("test")).unwrap()
    }

    pub(crate) fn open(
        address: SocketAddr,
        login: Option<(&str, &str)>,
        open: &Open,
    ) -> Result<Self, String> {
        let mut client = Self::silent(address);
        if let Some((user, password)) = login {
            let initial_response = Some(format!("\0{user}\0{password}").into_bytes().into());
            let init = SaslInit { mechanism: "PLAIN".into(), initial_response, hostname: None };
            client.write(&[&b"AMQP\x03\x01\0\0"[..], &frame(1, 0, &init, &[])].concat());
            client.socket.read_exact(&mut [0; 8]).unwrap();
            client.body().unwrap();
            if !matches!(
                from_slice::<SaslOutcome>(&client.body().unwrap()).unwrap().code,
                SaslCode::Ok
            ) {
                return Err("SASL".into());
            }
        }
        client.write(&[AMQP, &frame(0, 0, open, &[]), &frame(0, 0, &begin(), &[])].concat());
        client.socket.read_exact(&mut [0; 8]).unwrap();
        client.wait_for(|one| match one {
            Performative::Begin(_) => Some(Ok(())),
            Performative::Close(close) => Some(Err(told(close.error))),
            _ => None,
        })?;
        Ok(client)
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) {
        match &mut self.gathered {
            Some(gathered) => gathered.extend(bytes),
            None => self.socket.write_all(bytes).unwrap(),
        }
    }

    /// Writes all that `say` says at once.
    pub(crate) fn in_one_write(&mut self, say: impl FnOnce(&mut Self)) {
        self.gathered = Some(Vec::new());
        say(self);
        let gathered = self.gathered.take().unwrap();
        self.write(&gathered);
    }

    pub(crate) fn say(&mut self, performative: &impl Serialize) {
        self.write(&frame(0, 0, performative, &[]));
    }

    /// The next frame's body, which a heartbeat lacks.
    pub(crate) fn body(&mut self) -> Option<Vec<u8>> {
        let mut header = [0; 8];
        self.socket.read_exact(&mut header).ok()?;
        let mut body = vec![0; u32::from_be_bytes(header[..4].try_into().unwrap()) as usize - 8];
        self.socket.read_exact(&mut body).ok().map(|()| body)
    }

    pub(crate) fn wait_for<T>(&mut self, mut wanted: impl FnMut(Performative) -> Option<T>) -> T {
        loop {
            let body = self.body().expect("the server has hung up");
            let end = match body.get(3) {
                None => continue,
                Some(0xc0) => 5 + usize::from(body[4]),
                Some(0xd0) => 8 + u32::from_be_bytes(body[4..8].try_into().unwrap()) as usize,
                Some(_) => 4,
            };
            let performative = from_slice(&body[..end]).unwrap();
            if let Performative::Transfer(transfer) = &performative {
                self.frames_in += 1;
                self.partial.extend(&body[end..]);
                if !transfer.more {
                    self.counts[transfer.handle.0 as usize] += 1;
                    self.arrived.push_back(Got {
                        id: transfer.delivery_id.unwrap(),
                        payload: std::mem::take(&mut self.partial),
                    });
                }
            }
            if let Some(found) = wanted(performative) {
                return found;
            }
        }
    }

    /// Gives the handle and the server's answer, or its refusal.
    pub(crate) fn attach(&mut self, attach: Attach) -> Result<(u32, Attach), String> {
        let (handle, is_sender) = (self.counts.len() as u32, attach.role == Role::Sender);
        self.counts.push(0);
        self.say(&Attach { handle: Handle(handle), ..attach });
        let answer =
            self.wait_for(
                |one| if let Performative::Attach(answer) = one { Some(answer) } else { None },
            );
        if if is_sender { answer.target.is_none() } else { answer.source.is_none() } {
            return Err(self.detached());
        }
        if is_sender {
            self.wait_for(|one| matches!(one, Performative::Flow(_)).then_some(()));
        }
        Ok((handle, answer))
    }

    pub(crate) fn try_sender(&mut self, target: impl Into<TargetArchetype>) -> Result<u32, String> {
        Ok(self
            .attach(Attach { target: Some(Box::new(target.into())), ..link("out", Role::Sender) })?
            .0)
    }

    pub(crate) fn sender(&mut self, address: &str) -> u32 {
        self.try_sender(Target { address: Some(address.into()), ..Target::default() }).unwrap()
    }

    pub(crate) fn try_receiver(&mut self, name: &str, source: Source) -> Result<u32, String> {
        Ok(self.attach(Attach { source: Some(Box::new(source)), ..link(name, Role::Receiver) })?.0)
    }

    pub(crate) fn receiver(&mut self, address: &str) -> u32 {
        self.try_receiver("in", source(address)).unwrap()
    }

    pub(crate) fn transfer(
        &mut self,
        handle: u32,
        payload: &[u8],
        is_settled: bool,
        state: Option<DeliveryState>,
    ) {
        let id = self.next_delivery;
        self.next_delivery += 1;
        let fields = vec![
            Value::Uint(handle),
            Value::Uint(id),
            Value::Binary(vec![0].into()),
            Value::Uint(0),
            Value::Bool(is_settled),
        ];
        let mut transfer = Transfer { state, ..from_slice(&section(0x14, &fields)).unwrap() };
        let mut chunks = payload.chunks(100_000).peekable();
        while let Some(chunk) = chunks.next() {
            transfer.more = chunks.peek().is_some();
            self.write(&frame(0, 0, &transfer, chunk));
        }
    }

    pub(crate) fn outcome(&mut self) -> DeliveryState {
        self.wait_for(|one| if let Performative::Disposition(one) = one { one.state } else { None })
    }

    pub(crate) fn try_send(&mut self, handle: u32, payload: &[u8]) -> DeliveryState {
        self.transfer(handle, payload, false, None);
        self.outcome()
    }

    pub(crate) fn send(&mut self, handle: u32, payload: &[u8]) {
        let outcome = self.try_send(handle, payload);
        assert!(outcome.is_accepted(), "{outcome:?}");
    }

    pub(crate) fn grant(&mut self, handle: u32, credit: u32, drain: bool) {
        self.say(&Flow {
            next_incoming_id: Some(self.frames_in),
            incoming_window: WINDOW,
            next_outgoing_id: 0,
            outgoing_window: WINDOW,
            handle: Some(Handle(handle)),
            delivery_count: Some(self.counts[handle as usize]),
            link_credit: Some(credit),
            available: None,
            drain,
            echo: false,
            properties: None,
        });
    }

    /// All that there is now, up to `credit` messages.
    pub(crate) fn drain(&mut self, handle: u32, credit: u32) -> Vec<Got> {
        self.grant(handle, credit, true);
        self.counts[handle as usize] = self.wait_for(|one| match one {
            Performative::Flow(flow) if flow.drain => flow.delivery_count,
            _ => None,
        });
        self.arrived.drain(..).collect()
    }

    pub(crate) fn texts(&mut self, handle: u32) -> Vec<String> {
        self.drain(handle, 10_000).iter().map(Got::text).collect()
    }

    pub(crate) fn next(&mut self) -> Got {
        while self.arrived.is_empty() {
            self.wait_for(Some);
        }
        self.arrived.pop_front().unwrap()
    }

    /// Waits until the server has made that safe.
    pub(crate) fn settle(&mut self, id: u32, state: impl Into<DeliveryState>) {
        let state = Some(state.into());
        self.say(&Disposition {
            role: Role::Receiver,
            first: id,
            last: None,
            settled: false,
            state,
            batchable: false,
        });
        self.outcome();
    }

    pub(crate) fn detached(&mut self) -> String {
        self.wait_for(|one| {
            if let Performative::Detach(detach) = one { Some(told(detach.error)) } else { None }
        })
    }

    pub(crate) fn detach(&mut self, handle: u32, closed: bool) -> String {
        self.say(&Detach { handle: Handle(handle), closed, error: None });
        self.detached()
    }

    pub(crate) fn closed(&mut self) -> String {
        self.wait_for(|one| {
            if let Performative::Close(close) = one { Some(told(close.error)) } else { None }
        })
    }

    /// Gives the coordinator's handle, and the transaction.
    pub(crate) fn declare(&mut self) -> (u32, TransactionId) {
        let handle = self.try_sender(Coordinator { capabilities: None }).unwrap();
        let DeliveryState::Declared(declared) =
            self.try_send(handle, &section(0x77, &Declare { global_id: None }))
        else {
            panic!()
        };
        (handle, declared.txn_id)
    }

    pub(crate) fn send_in(
        &mut self,
        (_, txn_id): &(u32, TransactionId),
        handle: u32,
        payload: &[u8],
    ) {
        let state = TransactionalState { txn_id: txn_id.clone(), outcome: None };
        self.transfer(handle, payload, false, Some(DeliveryState::TransactionalState(state)));
        self.outcome();
    }

    pub(crate) fn discharge(
        &mut self,
        (handle, txn_id): (u32, TransactionId),
        fail: bool,
    ) -> DeliveryState {
        self.try_send(handle, &section(0x77, &Discharge { txn_id, fail: Some(fail) }))
    }
}
