//! Waiting, and giving up waiting.

use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, SystemTime};

use futures::future::poll_fn;

use crate::harness::{Checked, Env, Failure, here};

/// More places to cancel at than any one call has.
pub(crate) const AWAIT_POINTS: std::ops::Range<usize> = 0..8;

impl Env {
    /// Awaits something that must happen.
    #[track_caller]
    pub(crate) fn wait<F: Future>(&self, event: F) -> impl Future<Output = Checked<F::Output>> {
        here(async move {
            let waited = tokio::time::timeout(self.patience(), event).await;
            waited.map_err(|_| Failure::new("what should have happened did not"))
        })
    }
}

/// Drops `call` at its `point`th chance, unless it ends first. Point 0 is before the first poll,
/// an odd point is just after a poll, and an even one is when it has been woken.
pub(crate) async fn cancel_at<F: Future>(point: usize, call: F) -> Option<F::Output> {
    let (mut call, mut chances) = (pin!(call), 0..point);
    poll_fn(|cx| {
        if chances.next().is_none() {
            return Poll::Ready(None);
        }
        match call.as_mut().poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending if chances.next().is_none() => Poll::Ready(None),
            Poll::Pending => Poll::Pending,
        }
    })
    .await
}

/// The time as headers give it.
pub(crate) fn now() -> u64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    u64::try_from(elapsed.as_millis()).unwrap_or(u64::MAX)
}

/// Returns once the clock is beyond `time`.
pub(crate) async fn sleep_past(time: u64) {
    while let Some(left) = time.checked_sub(now()) {
        tokio::time::sleep(Duration::from_millis(left + 1)).await;
    }
}
