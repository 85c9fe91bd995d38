//! A progress bar on standard error, if that is a terminal and the work takes a while.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use jms_api::Progress;
use tokio::time::{Instant, interval_at};

use crate::interrupt::Interrupt;

const FIRST_SHOWN_AFTER: Duration = Duration::from_millis(200);
const REDRAWN_EVERY: Duration = Duration::from_millis(100);

/// What the work counts.
#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Messages,
    Bytes,
}

/// Runs `work` to its end. Ctrl-C asks it, through `progress`, to stop.
pub(crate) async fn watched<T>(
    progress: &Progress,
    unit: Unit,
    interrupt: &Interrupt,
    work: impl Future<Output = T>,
) -> T {
    let mut work = std::pin::pin!(work);
    let mut ticks = interval_at(Instant::now() + FIRST_SHOWN_AFTER, REDRAWN_EVERY);
    let mut bar = None;
    let outcome = loop {
        tokio::select! {
            outcome = &mut work => break outcome,
            () = interrupt.requested(), if !progress.is_stopped() => progress.stop(),
            _ = ticks.tick() => {
                let bar = bar.get_or_insert_with(|| new_bar(unit, progress.total()));
                bar.set_length(progress.total());
                bar.set_position(progress.done());
            }
        }
    };
    bar.iter().for_each(ProgressBar::finish_and_clear);
    outcome
}

/// It draws nothing unless standard error is a terminal.
fn new_bar(unit: Unit, total: u64) -> ProgressBar {
    let template = match unit {
        Unit::Messages => "{wide_bar} {human_pos}/{human_len} messages, {eta} left",
        Unit::Bytes => "{wide_bar} {bytes}/{total_bytes}, {eta} left",
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total).with_style(style)
}
