//! What has been confirmed: counting it, printing its ids, and saying so at the end.

use jms_api::{Progress, Receipt};

use crate::diagnostics;
use crate::failure::Result;
use crate::interrupt::Interrupt;
use crate::output::Output;

pub(super) struct Tally {
    pub(super) ids: Output,
    pub(super) progress: Progress,
    prints_ids: bool,
    sent: u64,
    repeats: u64,
    /// Sends that were under way when the command failed, and then succeeded.
    sent_late: u64,
}

impl Tally {
    pub(super) fn new(prints_ids: bool, interrupt: &Interrupt) -> Self {
        let (ids, progress) = (Output::new(interrupt), Progress::new());
        Self { ids, progress, prints_ids, sent: 0, repeats: 0, sent_late: 0 }
    }

    pub(super) fn confirm(&mut self, receipt: &Receipt) {
        self.sent += 1;
        self.progress.report(self.sent, 0);
        if receipt.has_replaced() {
            diagnostics::say("replaced the message that waited under its key");
        }
        if self.prints_ids {
            self.ids.line(&receipt.message_id);
        }
    }

    /// Counts the messages that an earlier run has sent, whose ids are not known any more.
    pub(super) async fn skip(&mut self, repeats: u64) -> Result<()> {
        (self.sent, self.repeats) = (repeats, repeats);
        for _ in 0..if self.prints_ids { repeats } else { 0 } {
            self.ids.line("duplicate");
            self.ids.flush_unless_ready(async {}).await?;
        }
        Ok(self.ids.flush().await?)
    }

    /// Prints no id, which would stand on the line of an earlier message.
    pub(super) fn confirm_after_failure(&mut self) {
        self.sent_late += 1;
    }

    pub(super) fn conclude(self, outcome: Result<()>) -> Result<()> {
        if self.repeats > 0 {
            let repeats = messages_were(self.repeats);
            diagnostics::say(format_args!("{repeats} sent already under this --dedup-id."));
        }
        outcome.map_err(|failure| {
            let failure =
                failure.with_note(format_args!("{} sent before it.", messages_were(self.sent)));
            match self.sent_late {
                0 => failure,
                late => failure.with_note(format_args!(
                    "{} under way by then, and sent too.",
                    messages_were(late)
                )),
            }
        })
    }
}

fn messages_were(count: u64) -> String {
    if count == 1 { "1 message was".to_owned() } else { format!("{count} messages were") }
}
