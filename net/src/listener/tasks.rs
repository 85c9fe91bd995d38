//! The background work of one server or consumer, and how it stops.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use jms_core::Result;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

/// How long work that is under way may take to end by itself.
const GRACE: Duration = Duration::from_secs(5);

/// The tasks of one server.
#[derive(Clone, Debug)]
pub struct Tasks {
    runtime: Handle,
    tracker: TaskTracker,
    /// Asks tasks to finish what they are doing.
    pub stopping: CancellationToken,
    aborting: CancellationToken,
}

impl Tasks {
    /// None yet, on the caller's runtime.
    pub fn new() -> Result<Self> {
        let aborting = CancellationToken::new();
        let (tracker, stopping) = (TaskTracker::new(), aborting.child_token());
        Ok(Self { runtime: jms_core::internal::current_runtime()?, tracker, stopping, aborting })
    }

    /// Starts one.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        // A token of its own, so that tasks do not share a lock each time they are polled.
        let task = self.aborting.child_token().run_until_cancelled_owned(task).map(drop);
        self.tracker.spawn_on(task, &self.runtime)
    }

    /// Runs `work` as part of the caller, and as a task if the caller is dropped. A client that
    /// disconnects then leaves nothing half done.
    pub fn seen_through<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> impl Future<Output = T> + Send + '_ {
        SeenThrough { work: Some(Box::pin(self.tracker.track_future(work))), tasks: self }
    }

    /// Ends every task at once when it is dropped.
    pub fn guard(&self) -> DropGuard {
        self.aborting.clone().drop_guard()
    }

    /// Asks them all to finish, and ends those that take too long.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tracker.close();
        for _ in 0..2 {
            // The second time, only requests of a server that is not ours can be left.
            _ = tokio::time::timeout(GRACE, self.tracker.wait()).await;
            self.aborting.cancel();
        }
    }
}

struct SeenThrough<'a, T: 'static> {
    work: Option<BoxFuture<'static, T>>,
    tasks: &'a Tasks,
}

impl<T> Future for SeenThrough<'_, T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let Some(work) = &mut self.work else { return Poll::Pending };
        let outcome = ready!(work.poll_unpin(cx));
        self.work = None;
        Poll::Ready(outcome)
    }
}

impl<T> Drop for SeenThrough<'_, T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take().filter(|_| !std::thread::panicking()) {
            self.tasks.spawn(work.map(drop));
        }
    }
}
