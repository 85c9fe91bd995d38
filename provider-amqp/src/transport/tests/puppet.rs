//! A broker in memory that calls itself Artemis, and misbehaves as a queue's name tells it to.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use fe2o3_amqp_types::definitions::{self, AmqpError, Handle, Role};
use fe2o3_amqp_types::messaging::{
    Accepted, DeliveryState, DistributionMode, Rejected, Released, TargetArchetype,
};
use fe2o3_amqp_types::performatives::{
    Attach, Begin, Close, Detach, Disposition, Flow, Open, Performative, Transfer,
};
use fe2o3_amqp_types::transaction::Declared;
use jms_core::backend::{Backend, EventSink, Hello, Transport};
use jms_core::{Metadata, Policies, Result, async_trait};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::options::Options;
use crate::protocol::fields;
use crate::protocol::frame::{self, Kind};
use crate::transport::{Identity, Legacy, establish, random};
use crate::wire::Opening;

/// Gives senders no credit.
pub(super) const FULL: &str = "full";
/// Answers no send.
pub(super) const SILENT: &str = "silent";
/// Settles a send with no outcome.
pub(super) const VAGUE: &str = "vague";
/// Its dead-letter queue refuses every send.
pub(super) const HOPELESS: &str = "hopeless";
/// Ends a consumer that has had a message, at the next send to any queue.
pub(super) const FLEETING: &str = "fleeting";

/// A topic that rejects a send as RabbitMQ 4.3 does when one of its subscriptions is full.
pub(super) const PARTLY_FULL: &str = "partly-full";
/// Releases what its consumers hold, at the next send to [`ALARM_CLOCK`], as RabbitMQ 4.3 does at a
/// consumer's timeout. Like that, it delivers again only once the consumer has agreed.
pub(super) const IMPATIENT: &str = "impatient";
pub(super) const ALARM_CLOCK: &str = "alarm-clock";

/// Has a shared subscription on other terms, for which Artemis closes the connection. Each try
/// leaves a message in it.
pub(super) const TAKEN: &str = "taken";

const COORDINATOR: &str = "$coordinator";
/// The descriptor in a request for a transaction, after those of its section.
const DECLARE: [u8; 3] = [0x00, 0x53, 0x31];
const PLENTY: u32 = 1 << 20;

pub(super) struct Puppet {
    options: Arc<Options>,
    queues: Arc<Queues>,
    cut: Arc<Notify>,
    /// The puppet's links count as one connection's.
    legacy: Arc<Legacy>,
}

type Queues = Mutex<HashMap<String, VecDeque<Bytes>>>;

impl Puppet {
    pub(super) fn new(parameters: &str) -> Arc<Self> {
        // The process remembers messages and consumers by their broker's name.
        let url = format!("amqp://puppet-{}?idle-timeout=24h&{parameters}", random().unwrap())
            .parse()
            .unwrap();
        let options = Arc::new(Options::of(url, Policies::new(), None).unwrap());
        let (queues, cut, legacy) = Default::default();
        Arc::new(Self { options, queues, cut, legacy })
    }

    pub(super) fn cut(&self) {
        self.cut.notify_waiters();
    }

    /// The connections that it has not hung up on.
    pub(super) fn connections(&self) -> usize {
        Arc::strong_count(&self.cut) - 1
    }

    /// The messages that are in a queue, and with no consumer.
    pub(super) fn waiting_in(&self, queue: &str) -> usize {
        self.queues.lock().get(queue).map_or(0, VecDeque::len)
    }
}

#[async_trait]
impl Backend for Puppet {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let (near, far) = tokio::io::duplex(1 << 16);
        let mut served = Served { queues: self.queues.clone(), ..Served::default() };
        let cut = self.cut.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = served.run(far) => {}
                () = cut.notified() => {}
            }
            served.put_back(0, u32::MAX);
        });
        let open = Open {
            container_id: "puppet".into(),
            hostname: None,
            max_frame_size: Default::default(),
            channel_max: Default::default(),
            idle_time_out: None,
            outgoing_locales: None,
            incoming_locales: None,
            offered_capabilities: None,
            desired_capabilities: None,
            properties: Some(fields([("product", "artemis".into())])),
        };
        let transport = Opening::new(Box::new(near));
        establish(
            Identity::of(&hello, self.legacy.clone())?,
            self.options.clone(),
            events,
            transport,
            open,
        )
        .await
    }
}

#[derive(Default)]
struct Served {
    queues: Arc<Queues>,
    output: Vec<u8>,
    links: HashMap<u32, Attached>,
    deliveries: u32,
    /// By delivery id, with their queues.
    unsettled: BTreeMap<u32, (String, Bytes)>,
    transfers_received: u32,
    has_closed: bool,
}

struct Attached {
    queue: String,
    is_browser: bool,
    delivery_count: u32,
}

impl Served {
    async fn run(&mut self, mut socket: DuplexStream) -> std::io::Result<()> {
        let mut input = BytesMut::new();
        while !self.has_closed && socket.read_buf(&mut input).await? > 0 {
            while let Some(frame) = frame::take(&mut input).unwrap() {
                let (performative, payload) = frame.decode().unwrap();
                self.answer(performative, payload);
            }
            socket.write_all(&std::mem::take(&mut self.output)).await?;
        }
        sleep(Duration::from_secs(1)).await;
        Ok(())
    }

    fn close(&mut self, error: Option<definitions::Error>) {
        self.write(&Close { error }, &[]);
        self.has_closed = true;
    }

    fn write(&mut self, performative: &impl serde::Serialize, payload: &[u8]) {
        let performative = frame::encode(performative).unwrap();
        frame::write(&mut self.output, Kind::Amqp, 0, &performative, payload);
    }

    fn answer(&mut self, performative: Performative, payload: Bytes) {
        match performative {
            Performative::Begin(begin) => {
                let answer = Begin { remote_channel: Some(0), incoming_window: PLENTY, ..begin };
                self.write(&answer, &[]);
            }
            Performative::Attach(attach) => self.attach(attach),
            Performative::Transfer(transfer) => self.receive(&transfer, payload),
            Performative::Flow(flow) => self.deliver(&flow),
            Performative::Disposition(disposition) => self.take_back(&disposition),
            Performative::Detach(detach) => {
                if let Some(link) = self.links.remove(&detach.handle.0) {
                    let is_left = |(_, (queue, _)): &(u32, (String, Bytes))| *queue == link.queue;
                    let left: BTreeMap<_, _>;
                    (left, self.unsettled) =
                        std::mem::take(&mut self.unsettled).into_iter().partition(is_left);
                    for (queue, payload) in left.into_values().rev() {
                        self.queues.lock().entry(queue).or_default().push_front(payload);
                    }
                    self.write(&detach, &[]);
                }
            }
            Performative::Close(_) => self.close(None),
            other => panic!("{other:?} is not expected"),
        }
    }

    fn attach(&mut self, attach: Attach) {
        let (handle, is_sending) = (attach.handle.0, attach.role == Role::Sender);
        let source = attach.source.clone().unwrap();
        let queue = match attach.target.as_deref() {
            _ if !is_sending => source.address.unwrap(),
            Some(TargetArchetype::Target(target)) => target.address.clone().unwrap(),
            _ => COORDINATOR.into(),
        };
        if queue == TAKEN {
            self.queues.lock().entry(queue).or_default().push_back(Bytes::new());
            let description = Some("AMQ229083: it has a different filter".into());
            return self.close(Some(definitions::Error::new(
                AmqpError::InternalError,
                description,
                None,
            )));
        }
        let role = if is_sending { Role::Receiver } else { Role::Sender };
        self.write(&Attach { role, ..attach }, &[]);
        if is_sending && queue != FULL {
            self.write_flow(handle, 0, PLENTY);
        }
        let is_browser = matches!(source.distribution_mode, Some(DistributionMode::Copy));
        self.links.insert(handle, Attached { queue, is_browser, delivery_count: 0 });
    }

    fn write_flow(&mut self, handle: u32, delivery_count: u32, credit: u32) {
        let flow = Flow {
            next_incoming_id: Some(self.transfers_received),
            incoming_window: PLENTY,
            next_outgoing_id: self.deliveries,
            outgoing_window: PLENTY,
            handle: Some(Handle(handle)),
            delivery_count: Some(delivery_count),
            link_credit: Some(credit),
            available: None,
            drain: false,
            echo: false,
            properties: None,
        };
        self.write(&flow, &[]);
    }

    /// A send takes effect at once, in a transaction too.
    fn receive(&mut self, transfer: &Transfer, payload: Bytes) {
        self.transfers_received += 1;
        let is_fleeting =
            |_: &u32, link: &mut Attached| link.queue == FLEETING && link.delivery_count > 0;
        for (handle, _) in self.links.extract_if(is_fleeting).collect::<Vec<_>>() {
            let error = Some(definitions::Error::new(AmqpError::ResourceDeleted, None, None));
            self.write(&Detach { handle: Handle(handle), closed: true, error }, &[]);
        }
        let state = match &*self.links[&transfer.handle.0].queue {
            SILENT => return,
            VAGUE => None,
            PARTLY_FULL => {
                let info = Some(fields([("queue", "jms/durable/id/full".into())]));
                let error = definitions::Error::new(AmqpError::ResourceLimitExceeded, None, info);
                Some(Rejected { error: Some(error) }.into())
            }
            ALARM_CLOCK => {
                self.time_out();
                Some(Accepted {}.into())
            }
            COORDINATOR if payload[3..].starts_with(&DECLARE) => {
                Some(DeliveryState::Declared(Declared { txn_id: vec![1].into() }))
            }
            COORDINATOR => Some(Accepted {}.into()),
            queue if queue != HOPELESS && queue.contains(HOPELESS) => {
                Some(Rejected { error: None }.into())
            }
            queue => {
                self.queues.lock().entry(queue.into()).or_default().push_back(payload);
                Some(Accepted {}.into())
            }
        };
        let (role, first) = (Role::Receiver, transfer.delivery_id.unwrap());
        let answer =
            Disposition { role, first, last: None, settled: true, state, batchable: false };
        self.write(&answer, &[]);
    }

    fn time_out(&mut self) {
        let held = self.unsettled.iter().filter(|(_, (queue, _))| queue == IMPATIENT);
        for first in held.map(|(id, _)| *id).collect::<Vec<_>>() {
            let (role, state) = (Role::Sender, Some(Released {}.into()));
            let notice =
                Disposition { role, first, last: None, settled: false, state, batchable: false };
            self.write(&notice, &[]);
        }
    }

    /// Credit that finds no message is not kept for later ones.
    fn deliver(&mut self, flow: &Flow) {
        let Some(Handle(handle)) = flow.handle else { return };
        let Some(mut link) = self.links.remove(&handle) else { return };
        let limit = flow.delivery_count.unwrap() + flow.link_credit.unwrap();
        while link.delivery_count < limit
            && let Some(payload) = self.next_for(&link)
        {
            link.delivery_count += 1;
            self.write_transfer(handle, &payload);
            if !link.is_browser {
                self.unsettled.insert(self.deliveries, (link.queue.clone(), payload));
            }
            self.deliveries += 1;
        }
        if flow.drain && link.delivery_count < limit {
            link.delivery_count = limit;
            self.write_flow(handle, limit, 0);
        }
        self.links.insert(handle, link);
    }

    fn next_for(&self, link: &Attached) -> Option<Bytes> {
        let mut queues = self.queues.lock();
        let queue = queues.get_mut(&link.queue)?;
        if link.is_browser {
            queue.get(link.delivery_count as usize).cloned()
        } else {
            queue.pop_front()
        }
    }

    fn write_transfer(&mut self, handle: u32, payload: &[u8]) {
        let transfer = Transfer {
            handle: Handle(handle),
            delivery_id: Some(self.deliveries),
            delivery_tag: Some(vec![0].into()),
            message_format: Some(0),
            settled: Some(false),
            more: false,
            rcv_settle_mode: None,
            state: None,
            resume: false,
            aborted: false,
            batchable: false,
        };
        self.write(&transfer, payload);
    }

    fn take_back(&mut self, Disposition { first, last, state, .. }: &Disposition) {
        let last = last.unwrap_or(*first);
        if matches!(state, Some(DeliveryState::Modified(_) | DeliveryState::Released(_))) {
            self.put_back(*first, last);
        }
        self.unsettled.retain(|id, _| !(*first..=last).contains(id));
    }

    /// Like Artemis at a break, it counts no delivery.
    fn put_back(&self, first: u32, last: u32) {
        for (_, (queue, payload)) in self.unsettled.range(first..=last).rev() {
            self.queues.lock().entry(queue.clone()).or_default().push_front(payload.clone());
        }
    }
}
