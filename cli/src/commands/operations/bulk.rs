//! `jms purge`, `move`, `redrive`, `retry` and `delete`.

use clap::Args;
use jms_api::{Admin, Destination, Progress, Selection, Swept};

use super::{subscription_id, with_admin};
use crate::diagnostics::messages;
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::options;
use crate::output::print;
use crate::progress::{Gauge, shown};
use crate::provider::Provider;

#[derive(Args)]
pub(crate) struct Selecting {
    /// Only the messages for which this condition is true
    #[arg(long, allow_hyphen_values = true, value_parser = options::not_blank)]
    selector: Option<String>,

    /// The messages of this subscription, by its name or id; give its topic in place of a queue
    #[arg(long, value_name = "NAME")]
    subscription: Option<String>,

    /// Only the first N, in the order of delivery
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// Count the messages, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Selecting {
    async fn selection(&self, admin: &dyn Admin, source: &Destination) -> Result<Selection> {
        let selection = match &self.subscription {
            Some(name) => {
                Selection::new().subscription(subscription_id(admin, source, name).await?)
            }
            None => Selection::new(),
        };
        let selection = self.selector.iter().fold(selection, Selection::selector);
        let selection = self.count.into_iter().fold(selection, Selection::limit);
        Ok(if self.dry_run { selection.dry_run() } else { selection })
    }
}

pub(super) enum Action {
    Purge(Selecting),
    Move(Destination, Selecting),
    Redrive(Selecting),
    Retry(Selecting),
    Delete,
}

impl Action {
    async fn apply(
        &self,
        admin: &dyn Admin,
        source: &Destination,
        progress: &Progress,
    ) -> Result<Swept> {
        let selection = match self.selecting() {
            Some(which) => which.selection(admin, source).await?.progress(progress.clone()),
            None => Selection::new(),
        };
        Ok(match self {
            Self::Purge(_) => admin.purge(source, selection).await?,
            Self::Move(to, _) => admin.move_messages(source, to, selection).await?,
            Self::Redrive(_) => admin.redrive(source, selection).await?,
            Self::Retry(_) => admin.retry(source, selection).await?,
            Self::Delete => {
                let mut swept = Swept::default();
                swept.messages = admin.delete(source, progress.clone()).await?;
                swept
            }
        })
    }

    fn selecting(&self) -> Option<&Selecting> {
        match self {
            Self::Purge(which)
            | Self::Move(_, which)
            | Self::Redrive(which)
            | Self::Retry(which) => Some(which),
            Self::Delete => None,
        }
    }

    fn is_dry_run(&self) -> bool {
        self.selecting().is_some_and(|which| which.dry_run)
    }

    fn describe(&self, source: &Destination, count: u64) -> String {
        let verb = |which: &Selecting, would, did| if which.dry_run { would } else { did };
        let (verb, to) = match self {
            Self::Purge(which) => (verb(which, "would purge", "purged"), String::new()),
            Self::Move(to, which) => (verb(which, "would move", "moved"), format!(" to {to}")),
            Self::Redrive(which) => (verb(which, "would redrive", "redrove"), String::new()),
            Self::Retry(which) => (verb(which, "would retry", "retried"), String::new()),
            Self::Delete => ("deleted", String::new()),
        };
        format!("{verb} {} from {source}{to}", messages(count))
    }
}

pub(super) async fn run(
    source: &Destination,
    action: Action,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    let progress = Progress::new();
    let looking = action.is_dry_run().then(|| provider.looking_at_the_store()).transpose()?;
    with_admin(looking.as_ref().unwrap_or(provider), async |admin| {
        let sweeping = shown(&progress, Gauge::Messages, action.apply(admin, source, &progress));
        let swept = interrupt.relayed(&progress, sweeping).await?;
        print(action.describe(source, swept.messages), interrupt).await?;
        if progress.is_stopped() {
            return Err(Failure::interrupted());
        }
        let stranded_as = match &action {
            Action::Move(to, _) if to.is_queue() => format!("would double a delay key of {to}"),
            Action::Move(to, _) => {
                format!("no subscription to {to} takes, or that would double a delay key of it")
            }
            _ => "name no queue or subscription to return to; `jms move` can send those elsewhere"
                .to_owned(),
        };
        let left = [(swept.in_flight, "consumers hold"), (swept.stranded, &stranded_as)];
        let left = left.iter().filter(|(count, _)| *count > 0);
        let left: Vec<_> =
            left.map(|(count, cause)| format!("{} that {cause}", messages(*count))).collect();
        if left.is_empty() {
            return Ok(());
        }
        Err(Failure::failed(format!("left {}", left.join(", and "))))
    })
    .await
}
