//! The owner's end of the socket.

use std::io;
use std::os::unix::net;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{sink, stream};
use jms_core::Result;
use jms_core::backend::remote::{self, Liveness};
use jms_engine::{Broker, Settings, Shareable};
use parking_lot::Mutex;
use tokio::net::{UnixListener, UnixStream};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;

use super::claims::Claims;
use super::guest::Guest;
use super::socket;
use super::terms::Terms;
use super::wire::{self, FromOwner, Introduction, MOST_FRAME_BYTES, MOST_GREETING_BYTES};

/// After a failure to accept, such as for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A broker, and the task that serves it to other processes.
pub(super) struct Host {
    house: Arc<House>,
    /// Dropping it begins the hand-over.
    staying: oneshot::Sender<()>,
    serving: Option<JoinHandle<()>>,
}

struct House {
    broker: Arc<Broker>,
    claims: Claims,
    is_leaving: watch::Sender<bool>,
}

impl Host {
    pub(super) fn open_blocking(
        directory: &Path,
        settings: Settings,
        asked: &Settings,
        runtime: &Handle,
    ) -> Result<Self> {
        let listening = Arc::new(Mutex::new(None));
        let (path, slot) = (directory.to_owned(), listening.clone());
        // Guests that come during recovery wait in the socket's backlog.
        let broker = Broker::open_announced(directory, settings, move |locked| {
            let bound =
                socket::bind(&path, locked).inspect_err(|error| cannot_listen(&path, error));
            let (bound, listener) = bound.ok().unzip();
            *slot.lock() = listener;
            Box::new(bound)
        })?;
        let claims = Claims::new(directory, broker.settings(), asked);
        let house = Arc::new(House { broker, claims, is_leaving: watch::Sender::new(false) });
        let (staying, left) = oneshot::channel();
        let _entered = runtime.enter();
        let listener = listening.lock().take().and_then(|listener: net::UnixListener| {
            UnixListener::from_std(listener).inspect_err(|e| cannot_listen(directory, e)).ok()
        });
        let serving = listener.map(|listener| runtime.spawn(house.clone().serve(listener, left)));
        Ok(Self { house, staying, serving })
    }

    pub(super) fn broker(&self) -> &Arc<Broker> {
        &self.house.broker
    }

    pub(super) fn terms(&self) -> Terms {
        self.house.claims.in_force()
    }

    /// Returns once the guests have gone, which takes a bounded time.
    pub(super) async fn hand_over(self) -> Arc<Broker> {
        drop(self.staying);
        if let Some(serving) = self.serving {
            // A task that has failed serves nobody either.
            let _ = serving.await;
        }
        self.house.broker.clone()
    }
}

fn cannot_listen(directory: &Path, error: &io::Error) {
    let directory = directory.display();
    tracing::warn!(%error, %directory, "no socket can be made, so no other process can open the store");
}

impl House {
    async fn serve(self: Arc<Self>, listener: UnixListener, mut left: oneshot::Receiver<()>) {
        let mut failed = pin!(self.broker.exit().answer().into_future());
        let mut guests = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                _ = &mut left => break,
                _ = &mut failed => break,
                Some(_) = guests.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => drop(guests.spawn(self.clone().receive(stream))),
                    Err(error) => {
                        tracing::warn!(%error, "another process cannot be let in to the store");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
        drop(listener);
        self.claims.freeze();
        self.is_leaving.send_replace(true);
        while guests.join_next().await.is_some() {}
    }

    async fn receive(self: Arc<Self>, stream: UnixStream) {
        let (guest, mut is_leaving) = (Guest::new(&self.broker), self.is_leaving.subscribe());
        let see_off = async {
            drop(is_leaving.wait_for(|is_leaving| *is_leaving).await);
            guest.see_off().await;
        };
        tokio::select! {
            ended = self.converse(stream, &guest) => if let Err(error) = ended {
                tracing::debug!(%error, "another process has left the store");
            },
            () = see_off => {}
        }
    }

    async fn converse(&self, stream: UnixStream, guest: &Guest) -> io::Result<()> {
        if let Some(user) = socket::other_user(&stream)? {
            tracing::warn!(user, "a process of another user was refused the store");
            return Ok(());
        }
        let ((mut reader, mut writer), own) = (wire::split(stream), Introduction::own());
        let other: Introduction = reader.read(MOST_GREETING_BYTES).await?;
        writer.write(&own).await?;
        if !own.shares_a_version_with(&other) {
            return Ok(());
        }
        let claim = match self.claims.admit(reader.read(MOST_GREETING_BYTES).await?, &self.broker) {
            Ok(claim) => claim,
            Err(refusal) => return writer.write(Err::<Terms, _>(refusal)).await,
        };
        let mut bequest = claim.bequest();
        let first: Result<Terms> = Ok(bequest.borrow_and_update().clone());
        writer.write(first).await?;

        let writer = Arc::new(tokio::sync::Mutex::new(writer));
        let responses = sink::unfold(writer.clone(), |writer, frame| async {
            let written = writer.lock().await.write(FromOwner::Frame(frame)).await;
            written.map(|()| writer)
        });
        let bequeath = async {
            while bequest.changed().await.is_ok() {
                let terms = bequest.borrow_and_update().clone();
                writer.lock().await.write(FromOwner::Bequest(terms)).await?;
            }
            Ok(())
        };
        let requests = stream::unfold(reader, |mut reader| async {
            Some((wire::unless_ended(reader.read(MOST_FRAME_BYTES).await)?, reader))
        });
        let (responses, requests) = (Box::pin(responses), Box::pin(requests));
        tokio::select! {
            // So that no reply is ahead of a change that came before it.
            biased;
            failed = bequeath => failed,
            ended = remote::serve(guest, responses, requests, Liveness::unlimited()) => {
                ended.map_err(io::Error::other)
            }
        }
    }
}
