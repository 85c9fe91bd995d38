//! A bar or a spinner on standard error, if that is a terminal and the work takes a while.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use jms_api::Progress;
use tokio::time::sleep;

const FIRST_SHOWN_AFTER: Duration = Duration::from_millis(200);
const REDRAWN_EVERY: Duration = Duration::from_millis(100);

static ON_SCREEN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// What is drawn.
#[derive(Clone, Copy)]
pub(crate) enum Gauge {
    Messages,
    Bytes,
    /// Messages, with no end in sight.
    Sent,
    /// Only this word, for work that counts nothing.
    Doing(&'static str),
}

/// Runs `work`, and leaves nothing on the screen once that ends or is dropped.
pub(crate) async fn shown<T>(
    progress: &Progress,
    gauge: Gauge,
    work: impl Future<Output = T>,
) -> T {
    let drawing = async {
        sleep(FIRST_SHOWN_AFTER).await;
        let Drawn(bar) = &Drawn::new(gauge);
        loop {
            bar.update(|state| {
                state.set_len(progress.total());
                state.set_pos(progress.done());
            });
            sleep(REDRAWN_EVERY).await;
        }
    };
    tokio::select! {
        biased;
        never = drawing => never,
        outcome = work => outcome,
    }
}

/// Keeps the bar out of the way of a line that `write` puts on standard error.
pub(crate) fn hidden_during<T>(write: impl FnOnce() -> T) -> T {
    let bar = on_screen().clone();
    match bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

fn on_screen() -> MutexGuard<'static, Option<ProgressBar>> {
    ON_SCREEN.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Drawn(ProgressBar);

impl Drawn {
    /// It draws nothing unless standard error is a terminal.
    fn new(gauge: Gauge) -> Self {
        let template = match gauge {
            Gauge::Messages => "{wide_bar} {human_pos}/{human_len} messages, {eta} left",
            Gauge::Bytes => "{wide_bar} {bytes}/{total_bytes}, {eta} left",
            Gauge::Sent => "{spinner} {human_pos} sent, {elapsed}",
            Gauge::Doing(word) => &format!("{{spinner}} {word}, {{elapsed}}"),
        };
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::no_length().with_style(style);
        *on_screen() = Some(bar.clone());
        Self(bar)
    }
}

impl Drop for Drawn {
    fn drop(&mut self) {
        *on_screen() = None;
        self.0.finish_and_clear();
    }
}
