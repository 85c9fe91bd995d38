//! `jms bridge`.

use std::sync::Arc;
use std::time::Duration;

use clap::{Args, value_parser};
use jms_api::ConnectionFactory;
use jms_api::bridge::{Bridge, Counters};

use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::output::print;
use crate::provider::{Provider, first_failure, opening_failure};
use crate::{diagnostics, options, subscription};

const FIRST_WAIT: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(crate) struct Arguments {
    /// What to read: a queue, or with --durable, topic:NAME
    source: String,

    /// Where to send: queue:NAME or topic:NAME; a bare name is a queue
    target: String,

    /// The target's provider: a URL, or the name of a factory in --config
    #[arg(long, value_name = "URL")]
    to: String,

    /// Forward only the messages for which this condition is true
    #[arg(long, allow_hyphen_values = true, value_parser = options::not_blank)]
    selector: Option<String>,

    /// Read this durable subscription. One that exists keeps its selector, and is never replaced
    #[arg(long, value_name = "NAME")]
    durable: Option<String>,

    /// Read a shared durable subscription; give the same name as --durable
    #[arg(long, value_name = "NAME", requires = "durable")]
    shared: Option<String>,

    /// The most messages that travel together, up to 1024 [default: 512]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    batch: Option<u16>,

    /// The longest wait before trying again
    #[arg(long, value_name = "DURATION", value_parser = options::pause, default_value = "10s")]
    max_backoff: Duration,

    /// Stop once both sides are up and no message has come for this long
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    idle: Option<Duration>,
}

pub(super) async fn run(
    Arguments { source, target, to, selector, durable, shared, batch, max_backoff, idle }: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    let (source, target) = (provider.destination(&source)?, provider.destination(&target)?);
    if source.is_topic() && durable.is_none() {
        return Err(Failure::bad_input(format!(
            "what is sent to {source} while the bridge is down would be lost; add --durable NAME"
        )));
    }
    let subscription = subscription::named(durable, shared)?;
    let client_id =
        provider.client_id()?.or(subscription::default_client_id(subscription.as_ref()));
    let source = subscription::source(&source, subscription, selector, None)?.keep_existing();
    let other = provider.other(to);
    if other.has_scheme("mem") && !provider.has_scheme("mem") {
        return Err(Failure::bad_input(
            "a mem: target ends with this command, and the messages with it; to discard them, use \
             `jms purge`",
        ));
    }
    let is_one_provider = provider.url()? == other.url()?;

    let between = |from: &Arc<dyn ConnectionFactory>, to: &Arc<dyn ConnectionFactory>| {
        let bridge = Bridge::new(from.clone(), source, to.clone(), target);
        let bridge = bridge.backoff(FIRST_WAIT.min(max_backoff), max_backoff);
        let bridge = batch.map(usize::from).into_iter().fold(bridge, Bridge::batch_size);
        let bridge = idle.into_iter().fold(bridge, Bridge::stop_when_idle);
        client_id.into_iter().fold(bridge, Bridge::client_id)
    };
    provider
        .with_factory(async |from| {
            if is_one_provider {
                return forward(between(from, from), interrupt).await;
            }
            let opening = interrupt.unless_requested(open_patiently(&other, max_backoff));
            let Some(to) = opening.await.transpose()? else { return Ok(()) };
            first_failure(forward(between(from, &to), interrupt).await, to.close().await)
        })
        .await
}

/// Some providers need their peers or their lock already as they open.
async fn open_patiently(
    target: &Provider,
    longest: Duration,
) -> Result<Arc<dyn ConnectionFactory>> {
    let mut backoff = jms_api::internal::Backoff::between(FIRST_WAIT.min(longest), longest);
    loop {
        let wait = backoff.next_wait();
        match target.open().await? {
            Err(error) if error.is_retryable() => diagnostics::say(format_args!(
                "warning: the target failed; trying again in {}: {error}",
                humantime::format_duration(wait)
            )),
            opened => return opened.map_err(|error| opening_failure(error).at("--to")),
        }
        tokio::time::sleep(wait).await;
    }
}

async fn forward(bridge: Bridge, interrupt: &Interrupt) -> Result<()> {
    let bridge = bridge.start()?;
    if let Some(attached) = interrupt.unless_requested(bridge.ready()).await {
        attached?;
        diagnostics::say("ready");
        interrupt.unless_requested(bridge.finished()).await;
    }
    let stopped = bridge.shutdown().await;
    let Counters { forwarded, dead_lettered, batches, retries, .. } = bridge.counters();
    let report = format!(
        "forwarded={forwarded} dead-lettered={dead_lettered} batches={batches} retries={retries}"
    );
    let printed = print(report, interrupt).await;
    stopped?;
    // A signal is how a lasting bridge is meant to end, whatever was refused in its time.
    if dead_lettered > 0 && !interrupt.is_requested() {
        let refused = diagnostics::messages(dead_lettered);
        return Err(Failure::failed(format!("the target refused {refused}; see the dead letters")));
    }
    printed
}
