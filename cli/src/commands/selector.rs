//! `jms selector`. It opens no provider.

use clap::{ArgGroup, Args};
use jms_api::json::{self, Draft};
use jms_api::{Destination, Envelope, Limits, MessageId, Selector};

use crate::diagnostics;
use crate::failure::{Failure, Result};
use crate::input::Input;
use crate::interrupt::Interrupt;
use crate::options::Property;
use crate::output::{Output, Unwritten};

const INVALID: &str = "invalid";

#[derive(Args)]
#[command(group = ArgGroup::new("input").required(true))]
pub(crate) struct Arguments {
    /// The selector. Prints valid or invalid, or with --property, match or no-match
    #[arg(value_name = "EXPR", group = "input", allow_hyphen_values = true)]
    expression: Option<String>,

    /// Read JSON messages that each have a "selector" field, and print match, no-match or invalid
    #[arg(long, group = "input")]
    jsonl: bool,

    /// Try the selector on a message with this property; a string unless typed, as in qty:int=3
    #[arg(long = "property", value_name = "NAME[:TYPE]=VALUE")]
    properties: Vec<Property>,
}

pub(super) async fn run(arguments: Arguments, interrupt: &Interrupt) -> Result<()> {
    let mut output = Output::new(interrupt);
    let outcome = match &arguments.expression {
        Some(expression) => answer_one(expression, &arguments.properties, &mut output),
        None => answer_lines(&arguments.properties, &mut output, interrupt).await,
    };
    let flushed = output.flush().await.or_else(Unwritten::unless_unwanted);
    outcome.and(flushed)
}

fn answer_one(expression: &str, properties: &[Property], output: &mut Output) -> Result<()> {
    let selector = Selector::parse(expression).inspect_err(|_| output.line(INVALID))?;
    match properties {
        [] => output.line("valid"),
        _ => output.line(verdict(&selector, Draft::default(), properties)?),
    }
    Ok(())
}

async fn answer_lines(
    properties: &[Property],
    output: &mut Output,
    interrupt: &Interrupt,
) -> Result<()> {
    let limit = Limits::default().max_message_bytes;
    let mut input =
        Input::json_lines(limit, move |line| Ok(json::read_selector_case(line, limit)?))?;
    loop {
        let next = match output.flush_unless_ready(interrupt.unless_requested(input.next())).await {
            Ok(next) => next.ok_or_else(Failure::interrupted)?,
            Err(unwritten) => return unwritten.unless_unwanted(),
        };
        let Some((place, (expression, draft))) = next? else { return Ok(()) };
        match Selector::parse(&expression) {
            Ok(selector) => output.line(verdict(&selector, draft, properties)?),
            Err(error) => {
                diagnostics::say(format_args!("{place}: {error}"));
                output.line(INVALID);
            }
        }
    }
}

fn verdict(selector: &Selector, draft: Draft, properties: &[Property]) -> Result<&'static str> {
    let Draft { mut message, headers } = draft;
    Property::set_all(properties, &mut message)?;
    // No selector can name the destination, so any will do.
    let headers = headers.complete(MessageId::from_parts([0; 16], 0), Destination::queue("any")?);
    Ok(if selector.matches(&Envelope::new(headers, message)) { "match" } else { "no-match" })
}
