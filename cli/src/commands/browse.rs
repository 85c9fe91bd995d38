//! `jms browse`.

use clap::Args;
use jms_api::{AckMode, BrowseOptions, Browser};

use super::receive::Printing;
use crate::failure::Result;
use crate::interrupt::Interrupt;
use crate::output::{Output, Unwritten};
use crate::provider::Provider;

// A browse ends with its queue and never idles; it takes the flag so that it can stand in for
// `receive`.
#[derive(Args)]
#[command(mut_arg("idle", |idle| idle.hide(true)))]
pub(crate) struct Arguments {
    /// queue:NAME, or a bare name
    queue: String,

    /// Show only the messages for which this condition is true
    #[arg(long, allow_hyphen_values = true)]
    selector: Option<String>,

    /// Also show delayed messages and those in flight; --jsonl gives their JMSXState and JMS_Holder
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    printing: Printing,
}

pub(super) async fn run(
    Arguments { queue, selector, all, printing }: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    let options = selector.into_iter().fold(BrowseOptions::new(), BrowseOptions::selector);
    let options = if all { options.operator_view() } else { options };
    let queue = provider.destination(&queue)?;
    provider
        .with_connection(None, async |connection| {
            let session = interrupt.or_give_up(connection.create_session(AckMode::Auto)).await??;
            let mut browser =
                interrupt.or_give_up(session.create_browser_with(&queue, options)).await??;
            let mut output = Output::new(interrupt);
            let scan = print_all(&mut *browser, &printing, &mut output, interrupt).await;
            let flushed = output.flush().await.or_else(Unwritten::unless_unwanted);
            scan.and(flushed)
        })
        .await
}

async fn print_all(
    browser: &mut dyn Browser,
    printing: &Printing,
    output: &mut Output,
    interrupt: &Interrupt,
) -> Result<()> {
    for _ in 0..printing.count.unwrap_or(usize::MAX) {
        let next = interrupt.unless_requested(browser.next());
        match output.flush_unless_ready(next).await {
            Ok(None | Some(Ok(None))) => break,
            Ok(Some(Ok(Some(message)))) => output.message(&message, printing.jsonl)?,
            Ok(Some(Err(error))) => return Err(error.into()),
            Err(unwritten) => return unwritten.unless_unwanted(),
        }
    }
    Ok(())
}
