//! Where a connection's events are published.

use std::sync::Arc;

use futures::stream::{self, StreamExt};
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio_stream::wrappers::BroadcastStream;
use tokio_stream::wrappers::errors::BroadcastStreamRecvError::Lagged;

use crate::{ConnectionEvent, Events};

/// A reader that is further behind than this is told how many events it missed.
const BACKLOG: usize = 64;

/// Takes a connection's events to the application, without ever waiting for it.
#[derive(Clone, Debug)]
pub struct EventSink(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    sender: Option<broadcast::Sender<ConnectionEvent>>,
    /// Kept for readers that come too late to see it.
    lost: Option<ConnectionEvent>,
    is_interrupted: bool,
}

impl Default for EventSink {
    fn default() -> Self {
        let sender = Some(broadcast::Sender::new(BACKLOG));
        Self(Arc::new(Mutex::new(State { sender, lost: None, is_interrupted: false })))
    }
}

impl EventSink {
    /// Publishes an event. [`ConnectionEvent::Lost`] is the last.
    pub fn publish(&self, event: ConnectionEvent) {
        let mut state = self.0.lock();
        let Some(sender) = &state.sender else { return };
        // An error only means that nobody is reading.
        let _ = sender.send(event.clone());
        match event {
            ConnectionEvent::Lost(_) => (state.sender, state.lost) = (None, Some(event)),
            ConnectionEvent::Interrupted(_) => state.is_interrupted = true,
            ConnectionEvent::Restored => state.is_interrupted = false,
            _ => {}
        }
    }

    /// Whether the connection has broken, and is not yet restored.
    pub(crate) fn is_interrupted(&self) -> bool {
        self.0.lock().is_interrupted
    }

    /// The events from now on.
    pub fn subscribe(&self) -> Events {
        let state = self.0.lock();
        match &state.sender {
            Some(sender) => Events::new(BroadcastStream::new(sender.subscribe()).map(|event| {
                event.unwrap_or_else(|Lagged(missed)| ConnectionEvent::Missed(missed))
            })),
            None => Events::new(stream::iter(state.lost.clone())),
        }
    }

    pub(crate) fn close(&self) {
        self.0.lock().sender = None;
    }
}
