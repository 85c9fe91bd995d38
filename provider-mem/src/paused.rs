//! Keeps a paused Tokio clock still while a call waits for the disk.
//!
//! A runtime whose clock is paused jumps to its next timer whenever it has nothing to do, and it knows
//! nothing of the store's threads. So a test's timeout would fire at the first wait for a sync. The
//! clock does not jump while a blocking task runs, which is what a [`Hold`] is.

use std::sync::{Arc, Weak, mpsc};

use jms_core::backend::{
    Action, Answer, Backend, Backups, Command, EventSink, Guard, Hello, Responder, Transport,
    guarded,
};
use jms_core::{Metadata, Result, async_trait};
use parking_lot::Mutex;
use tokio::runtime::Handle;

/// The clock stands still until this is dropped.
struct Hold {
    _ends_the_task: mpsc::Sender<()>,
}

impl Hold {
    fn on(runtime: &Handle) -> Self {
        let (sender, ended) = mpsc::channel();
        runtime.spawn_blocking(move || ended.recv());
        Self { _ends_the_task: sender }
    }

    fn if_paused() -> Option<Self> {
        Handle::try_current().ok().filter(|_| is_paused()).map(|runtime| Self::on(&runtime))
    }
}

/// A clock that runs is the system's. One that is paused is neither that, nor moves.
fn is_paused() -> bool {
    let (before, system) = (tokio::time::Instant::now(), std::time::Instant::now());
    before.into_std() != system && before == tokio::time::Instant::now()
}

/// Opens a store, whose calls all keep a paused clock still.
pub(crate) async fn open(
    opening: impl Future<Output = Result<Arc<dyn Backend>>>,
) -> Result<Arc<dyn Backend>> {
    let _hold = Hold::if_paused();
    Ok(Arc::new(Patient(guarded(opening.await?, Patience::default()))))
}

struct Patient(Arc<dyn Backend>);

#[async_trait]
impl Backend for Patient {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let _hold = Hold::if_paused();
        self.0.connect(hello, events).await
    }

    fn backups(&self) -> Option<Arc<dyn Backups>> {
        self.0.backups()
    }

    async fn close(&self) -> Result<()> {
        let _hold = Hold::if_paused();
        self.0.close().await
    }
}

/// The runtime whose clock was paused at a connection's last call from it, and the hold that its calls
/// share. A reply can lead to another call, on a thread of the store's.
#[derive(Default)]
struct Patience(Mutex<Option<(Handle, Weak<Hold>)>>);

impl Patience {
    fn hold(&self) -> Option<Arc<Hold>> {
        let mut paused = self.0.lock();
        match Handle::try_current() {
            Ok(runtime) if is_paused() => {
                paused.take_if(|(known, _)| known.id() != runtime.id());
                paused.get_or_insert((runtime, Weak::new()));
            }
            Ok(runtime) => drop(paused.take_if(|(known, _)| known.id() == runtime.id())),
            Err(_) => {}
        }
        let (runtime, shared) = paused.as_mut()?;
        let hold = shared.upgrade().unwrap_or_else(|| Arc::new(Hold::on(runtime)));
        *shared = Arc::downgrade(&hold);
        Some(hold)
    }
}

impl Guard for Patience {
    fn admit(&self, _: &mut Hello) -> Result<Self> {
        Ok(Self::default())
    }

    fn permit(&self, _: Action<'_>, _: &Metadata) -> Result<()> {
        Ok(())
    }

    fn pass(&self, command: Command, to: &Arc<dyn Transport>) -> Answer {
        // These can also wait for the application, which may be waiting for the clock.
        let is_open_ended = matches!(
            command,
            Command::Fetch(_)
                | Command::Lease { .. }
                | Command::AwaitIdle { .. }
                | Command::Send { .. }
                | Command::Commit(_)
        );
        let answer = to.call(command);
        let Answer::Later(_) = answer else { return answer };
        let Some(hold) = self.hold() else { return answer };
        if is_open_ended {
            to.call(Command::AwaitDisk).on_reply(move |_| drop(hold));
            return answer;
        }
        let (responder, pending) = Responder::pair();
        answer.on_reply(move |reply| {
            responder.respond(reply);
            drop(hold);
        });
        Answer::Later(pending)
    }
}
