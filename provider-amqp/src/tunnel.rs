//! Our client and our listener carry the provider seam itself over a pair of links, so the client is
//! offered all that the store behind the listener has. `docs/amqp-listener.md` describes it.

use std::sync::Arc;

use bytes::Bytes;
use fe2o3_amqp_types::definitions::SenderSettleMode;
use fe2o3_amqp_types::messaging::{Source, Target};
use fe2o3_amqp_types::performatives::{Attach, Open};
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt, stream};
use jms_core::backend::remote::{self, Frame, Liveness};
use jms_core::backend::{Answer, Command, EventSink, Hello, Transport};
use jms_core::internal::current_runtime;
use jms_core::{Metadata, RedeliveryPolicy, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::mapping;
use crate::options::{Options, invalid};
use crate::protocol::{self, Endpoint, LinkId, Outbound, has, lost, violation};
use crate::wire::{Opening, Wire};

/// The number is that of the seam's encoding, and a change to that needs a new one.
pub(crate) const CAPABILITY: &str = "jms-api:seam:2";
const ADDRESS: &str = "$jms-api";
/// Frames are taken off the socket only as they are used, so credit need bound nothing.
const CREDIT: u32 = 1 << 30;
/// No further frame is taken while this much is unwritten.
const MOST_UNWRITTEN_BYTES: usize = 1 << 20;

pub(crate) fn is_offered(remote: &Open) -> bool {
    has(remote.offered_capabilities.as_ref(), CAPABILITY)
}

/// The links of a tunnel, and the frames that cross them.
pub(crate) struct Tunnel<Out, In> {
    pub(crate) sender: Option<LinkId>,
    pub(crate) receiver: Option<LinkId>,
    outgoing: mpsc::Receiver<Frame<Out>>,
    incoming: mpsc::Sender<Frame<In>>,
}

impl<Out: Serialize, In: DeserializeOwned> Tunnel<Out, In> {
    /// Gives the sink and the stream for [`remote`] too.
    pub(crate) fn new() -> (Self, mpsc::Sender<Frame<Out>>, mpsc::Receiver<Frame<In>>) {
        let ((sink, outgoing), (incoming, stream)) = (mpsc::channel(0), mpsc::channel(0));
        (Self { sender: None, receiver: None, outgoing, incoming }, sink, stream)
    }

    /// Runs until the sink is closed. `tend` is called after each AMQP frame.
    pub(crate) async fn run(
        &mut self,
        wire: &mut Wire,
        endpoint: &mut Endpoint,
        mut tend: impl FnMut(&mut Self, &mut Endpoint) -> Result<()>,
    ) -> Result<()> {
        let mut arrived = None;
        loop {
            while arrived.is_none()
                && let Some(frame) = wire.next_frame()?
            {
                endpoint.handle(&frame);
                endpoint.failure.clone().map_or(Ok(()), Err)?;
                tend(self, endpoint)?;
                arrived = self.take_arrival(endpoint)?;
            }
            endpoint.stirred.clear();
            endpoint.effects.clear();
            let sender = self.sender.filter(|link| {
                endpoint.is_idle(*link) && wire.unwritten(endpoint) < MOST_UNWRITTEN_BYTES
            });
            tokio::select! {
                biased;
                is_ready = std::future::poll_fn(|cx| self.incoming.poll_ready(cx)), if arrived.is_some() => {
                    // Once nobody reads, only what is still to be sent matters.
                    let frame = arrived.take().filter(|_| is_ready.is_ok());
                    frame.into_iter().for_each(|frame| _ = self.incoming.start_send_unpin(frame));
                }
                frame = self.outgoing.next(), if sender.is_some() => {
                    let (Some(frame), Some(link)) = (frame, sender) else { return Ok(()) };
                    let payload = mapping::as_data(|out| postcard::to_extend(&frame, out).map_err(lost))?;
                    endpoint.send(link, Outbound { is_settled: true, ..Outbound::new(payload, Box::new(drop)) });
                }
                exchanged = wire.exchange(endpoint, arrived.is_none()) => exchanged.map(drop)?,
            }
        }
    }

    fn take_arrival(&self, endpoint: &mut Endpoint) -> Result<Option<Frame<In>>> {
        if [self.sender, self.receiver]
            .into_iter()
            .flatten()
            .any(|id| endpoint.link(id).is_none_or(|link| link.has_ended()))
        {
            return Err(lost("a link of the connection was detached"));
        }
        let Some((id, link)) = self.receiver.and_then(|id| Some((id, endpoint.link_mut(id)?)))
        else {
            return Ok(None);
        };
        let arrival = link.inbox.arrivals.pop_front();
        if link.credit() < CREDIT / 2 {
            endpoint.grant(id, CREDIT, false);
        }
        arrival.map(|arrival| decode(arrival.payload)).transpose()
    }
}

fn decode<T: DeserializeOwned>(payload: Option<Bytes>) -> Result<T> {
    let payload =
        payload.ok_or_else(|| violation("a message or a transaction is far over its limit"))?;
    let frame = mapping::data_of(&payload).and_then(|data| postcard::from_bytes(data).ok());
    frame.ok_or_else(|| violation("a frame of the seam is malformed"))
}

pub(crate) async fn connect(
    opening: Opening,
    remote: &Open,
    options: Arc<Options>,
    hello: Hello,
    events: EventSink,
) -> Result<(Arc<dyn Transport>, Metadata)> {
    if options.policies.iter().any(|policy| policy.dead_letter_queue.is_some()) {
        return Err(invalid(
            "this server decides where dead letters go; give dead-letter-queue to it",
        ));
    }
    let (mut tunnel, sink, frames) = Tunnel::new();
    let mut wire = Wire::new(opening, options.idle_timeout, remote.idle_time_out);
    let mut endpoint = Endpoint::new(remote, false);
    let (ended, cause) = futures::channel::oneshot::channel();
    current_runtime()?.spawn(async move {
        match tunnel.run(&mut wire, &mut endpoint, attach).await {
            Ok(()) => {
                endpoint.close(true);
                wire.hang_up(&mut endpoint).await;
            }
            Err(cause) => {
                _ = ended.send(lost(format!("the connection to the broker has ended: {cause}")))
            }
        }
    });
    let cause = stream::once(cause).filter_map(|cause| std::future::ready(cause.ok().map(Err)));
    let frames = frames.map(Ok).chain(cause);
    let (inner, metadata) =
        remote::connect(sink, frames, hello, events, Liveness::unlimited()).await?;
    Ok((Arc::new(WithRetryRules { inner, options }), metadata))
}

fn attach<Out, In>(tunnel: &mut Tunnel<Out, In>, endpoint: &mut Endpoint) -> Result<()> {
    if tunnel.sender.is_none() && endpoint.is_begun() {
        let address = Some(ADDRESS.to_owned());
        let links = [
            protocol::sender(
                "calls".into(),
                Target { address: address.clone(), ..Target::default() },
            ),
            protocol::receiver("replies".into(), Some(Source { address, ..Source::default() })),
        ];
        [tunnel.sender, tunnel.receiver] = links.map(|attach| {
            let id = endpoint.reserve();
            endpoint.attach(id, Attach { snd_settle_mode: SenderSettleMode::Settled, ..attach });
            Some(id)
        });
    }
    Ok(())
}

/// Gives consumers the retry rules that the URL sets, as they have with any other broker.
struct WithRetryRules {
    inner: Arc<dyn Transport>,
    options: Arc<Options>,
}

impl Transport for WithRetryRules {
    fn call(&self, mut command: Command) -> Answer {
        if let Command::Attach(attach) = &mut command {
            let rules = self.options.policies.for_destination(&attach.destination).redelivery;
            attach.redelivery =
                attach.redelivery.or((rules != RedeliveryPolicy::new()).then_some(rules));
        }
        self.inner.call(command)
    }
}
