//! The listener's end of a [tunnel](crate::tunnel), for our own client.

use std::collections::HashMap;
use std::sync::Arc;

use fe2o3_amqp_types::definitions::Role;
use futures::channel::oneshot;
use jms_core::backend::remote::{self, Liveness};
use jms_core::backend::{
    Action, Answer, Backend, Command, EventSink, Guard, Hello, Transport, guarded,
};
use jms_core::{Events, Metadata, Result, async_trait};
use jms_net::admission::Account;
use jms_net::listener::Budget;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::crowd::out_of_room;
use super::handshake::{Guest, welcome};
use super::{Core, until_broken};
use crate::protocol::{Endpoint, Request, lost, violation};
use crate::tunnel::{CAPABILITY, Tunnel};

/// A user's name, and the key of a connection that restores itself.
type Key = (Option<String>, u128);

/// The latest attempt of each such connection.
#[derive(Default)]
pub(super) struct Tunnels(Mutex<HashMap<Key, (u64, Arc<Life>)>>);

#[derive(Default)]
struct Life {
    superseded: CancellationToken,
    ended: CancellationToken,
}

/// The provider as one tunnel sees it.
struct Entrance<'a> {
    core: &'a Core,
    account: &'a Account,
    life: Arc<Life>,
    key: Mutex<Option<Key>>,
    /// For the transport's events, and where they go.
    connected: Mutex<Option<oneshot::Sender<(Events, EventSink)>>>,
}

pub(super) async fn serve(core: &Core, guest: Guest) -> Result<()> {
    let Guest { mut wire, open, account, mut seat, .. } = guest;
    let largest = core.limits.max_transaction_bytes + 2 * core.largest_message();
    let mut endpoint = welcome(core, &open, &[CAPABILITY], largest);
    let ((mut tunnel, sink, frames), (connected, events)) = (Tunnel::new(), oneshot::channel());
    let (life, key, connected) = (Arc::default(), Mutex::default(), Some(connected).into());
    let entrance = Entrance { core, account: &account, life, key, connected };
    let serving = async {
        // The tunnel goes on until it has sent all that this has left.
        remote::serve(&entrance, sink, frames, Liveness::unlimited()).await?;
        std::future::pending().await
    };
    let broken = async {
        match events.await {
            Ok((events, sink)) => until_broken(events, |event| sink.publish(event)).await,
            Err(_) => std::future::pending().await,
        }
    };
    let tend = |tunnel: &mut Tunnel<_, _>, endpoint: &mut Endpoint| {
        match endpoint.next_request() {
            None => {}
            Some(Request::Attach { link, attach, .. }) => {
                let own = if attach.role == Role::Sender {
                    &mut tunnel.receiver
                } else {
                    &mut tunnel.sender
                };
                own.replace(link).map_or(Ok(()), |_| Err(violation("it attached a third link")))?;
                endpoint.accept(link, attach);
            }
            Some(_) => return Err(lost("the client has left")),
        }
        seat.hold(endpoint.partial_bytes() + endpoint.held_frame_bytes() + endpoint.output.len())
    };
    let ended = tokio::select! {
        biased;
        cause = account.revoked() => Err(cause),
        cause = broken => Err(cause),
        cause = core.stopped() => Err(cause),
        () = entrance.life.superseded.cancelled() => Err(lost("the client has connected again")),
        ended = serving => ended,
        ended = tunnel.run(&mut wire, &mut endpoint, tend) => ended,
    };
    drop((entrance, seat));
    endpoint.write_close(ended.as_ref().err());
    wire.hang_up(&mut endpoint).await;
    ended
}

#[async_trait]
impl Backend for Entrance<'_> {
    async fn connect(
        &self,
        mut hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        // The key is between the client and us. The provider's own transports have theirs.
        if let Some(key) = hello.key.take() {
            self.supersede((self.account.user().map(str::to_owned), key), hello.attempt).await?;
        }
        hello.resumes = false;
        let sink = EventSink::default();
        self.connected
            .lock()
            .take()
            .into_iter()
            .for_each(|to| drop(to.send((sink.subscribe(), events.clone()))));
        let backend = guarded(
            self.account.confine(self.core.backend.clone()),
            Metered(self.core.budget.clone()),
        );
        backend.connect(hello, sink).await
    }
}

impl Entrance<'_> {
    /// Ends the connection's earlier tunnel, so that what it held is free for this one.
    async fn supersede(&self, key: Key, attempt: u64) -> Result<()> {
        let earlier = {
            let mut all = self.core.tunnels.0.lock();
            if all.get(&key).is_some_and(|(latest, _)| *latest > attempt) {
                return Err(lost("the client has connected again"));
            }
            *self.key.lock() = Some(key.clone());
            all.insert(key, (attempt, self.life.clone()))
        };
        if let Some((_, earlier)) = earlier {
            earlier.superseded.cancel();
            earlier.ended.cancelled().await;
        }
        Ok(())
    }
}

impl Drop for Entrance<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key.get_mut() {
            let mut all = self.core.tunnels.0.lock();
            if all.get(key).is_some_and(|(_, life)| Arc::ptr_eq(life, &self.life)) {
                all.remove(key);
            }
        }
        self.life.ended.cancel();
    }
}

/// Counts the sends that wait for the provider against the server's memory.
struct Metered(Budget);

impl Guard for Metered {
    fn admit(&self, _: &mut Hello) -> Result<Self> {
        Ok(Self(self.0.clone()))
    }

    fn permit(&self, action: Action<'_>, _: &Metadata) -> Result<()> {
        if matches!(action, Action::Send(_)) && self.0.is_exceeded() {
            Err(out_of_room(&self.0))
        } else {
            Ok(())
        }
    }

    fn pass(&self, command: Command, to: &Arc<dyn Transport>) -> Answer {
        let bytes = match &command {
            Command::Send { outgoing, .. } => outgoing.envelope.footprint(),
            Command::Commit(commit) => {
                commit.sends.iter().map(|one| one.envelope.footprint()).sum()
            }
            _ => return to.call(command),
        };
        match to.call(command) {
            done @ Answer::Now(_) => done,
            later => {
                let charge = self.0.charge(bytes);
                later.inspect(|_| drop(charge))
            }
        }
    }
}
