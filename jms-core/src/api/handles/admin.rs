//! An operator's calls, each made of as many commands as it takes.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use super::browser::{read_page, request_for};
use super::session::SessionHandle;
use crate::runtime::{current_runtime, random_bytes};
use crate::seam::{Administer, Answer, Browse, BulkAction, BulkOperation, Command, Reply};
use crate::session::connection::ConnectionCore;
use crate::session::settlement::confirmed;
use crate::session::shared::SessionCore;
use crate::{
    AckMode, Admin, BrowseOptions, ConnectionStats, Destination, Error, ErrorKind, Page, Progress,
    Receipt, Result, Selection, SendOptions, Session, Stats, StoreSettings, Subscription, Swept,
};

pub(super) struct AdminHandle(pub(super) Arc<ConnectionCore>);

impl AdminHandle {
    async fn call(&self, request: Administer) -> Result<Answer> {
        tokio::task::coop::consume_budget().await;
        self.0.check_open()?;
        self.0.rules().check_administer(&request)?;
        Ok(self.0.transport.call(Command::Administer(Box::new(request))))
    }

    async fn set_paused(&self, destination: &Destination, is_paused: bool) -> Result<()> {
        let request = Administer::SetPaused { destination: destination.clone(), is_paused };
        confirmed(self.call(request).await?).await.map(drop)
    }

    async fn bulk(
        &self,
        source: &Destination,
        action: BulkAction,
        selection: Selection,
    ) -> Result<Swept> {
        let Selection { selector, subscription, places, limit, dry_run, progress } = selection;
        let selector = self.0.limits.parse_selector(selector.as_deref())?;
        let limit = limit.unwrap_or(u64::MAX);
        let bulk = BulkOperation {
            selector,
            subscription,
            places,
            limit,
            dry_run,
            ..BulkOperation::new(source.clone(), action)
        };
        let mut swept = Swept::default();
        match self.take_steps(bulk, &mut swept, &progress).await {
            Err(error) if swept.messages > 0 && !dry_run => {
                let description =
                    format!("stopped after {} of the messages: {error}", swept.messages);
                Err(Error::new(error.kind(), description)
                    .with_retryable(error.is_retryable())
                    .with_source(error))
            }
            ended => ended.map(|()| swept),
        }
    }

    async fn take_steps(
        &self,
        mut bulk: BulkOperation,
        swept: &mut Swept,
        progress: &Progress,
    ) -> Result<()> {
        let (mut examined, mut depth) = (0u64, None);
        while !progress.is_stopped() {
            let step =
                match confirmed(self.call(Administer::BulkOperation(bulk.clone())).await?).await? {
                    Reply::Swept(step) => step,
                    Reply::AskAgain => {
                        tokio::task::yield_now().await;
                        continue;
                    }
                    _ => return Err(Reply::unexpected("a bulk operation")),
                };
            swept.messages = swept.messages.saturating_add(step.swept.messages);
            swept.in_flight = swept.in_flight.saturating_add(step.swept.in_flight);
            swept.stranded = swept.stranded.saturating_add(step.swept.stranded);
            examined = examined.saturating_add(step.examined);
            progress.report(examined, *depth.get_or_insert(step.depth));
            (bulk.limit, bulk.from) = (bulk.limit.saturating_sub(step.swept.messages), step.next);
            if step.next.is_none() || bulk.limit == 0 {
                break;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Admin for AdminHandle {
    async fn stats(&self) -> Result<Vec<Stats>> {
        let (mut all, mut page) = (Vec::new(), Some(0));
        while let Some(from) = page {
            match self.call(Administer::Stats { from }).await?.await? {
                Reply::Stats { entries, next } => {
                    all.extend(entries);
                    page = next;
                }
                Reply::AskAgain => {}
                _ => return Err(Reply::unexpected("a request for statistics")),
            }
        }
        all.sort_by(|one, other| sort_key(one).cmp(&sort_key(other)));
        Ok(all)
    }

    async fn settings(&self) -> Result<StoreSettings> {
        match self.call(Administer::Settings).await?.await? {
            Reply::Settings(settings) => Ok(*settings),
            _ => Err(Reply::unexpected("a request for settings")),
        }
    }

    async fn disk_usage(&self) -> Result<u64> {
        match self.call(Administer::DiskUsage).await?.await? {
            Reply::DiskUsage(bytes) => Ok(bytes),
            _ => Err(Reply::unexpected("a request for the use of its disk")),
        }
    }

    async fn browse(
        &self,
        destination: &Destination,
        options: BrowseOptions,
        from: u64,
        limit: u32,
    ) -> Result<Page> {
        self.0.check_open()?;
        let request = request_for(&self.0, destination, options)?;
        read_page(&self.0, &Browse { from, limit, ..request }).await
    }

    async fn retry(&self, queue: &Destination, selection: Selection) -> Result<Swept> {
        self.bulk(queue, BulkAction::Retry, selection).await
    }

    async fn run_schedule(&self, name: &str) -> Result<Option<Receipt>> {
        self.0.check_open()?;
        let session = SessionHandle(SessionCore::open(&self.0, AckMode::Auto).await?);
        let mut all = session.schedules().await?.into_iter().map(|stored| stored.schedule);
        let Some(schedule) = all.find(|one| one.name == name) else { return Ok(None) };
        let now = self.0.transport.wall_clock();
        let message = schedule.occurrence(random_bytes()?, now, now).message().clone();
        let options = SendOptions::new().to(&schedule.destination).priority(schedule.priority);
        let producer =
            session.create_producer_with(options.time_to_live(schedule.time_to_live)).await?;
        producer.send(message).await.map(Some)
    }

    async fn connections(&self) -> Result<Vec<ConnectionStats>> {
        let mut all: Vec<ConnectionStats> = Vec::new();
        loop {
            let after = all.last().map_or(0, |last| last.id);
            match self.call(Administer::Connections { after }).await?.await? {
                Reply::Connections(page) if page.is_empty() => return Ok(all),
                Reply::Connections(page) => all.extend(page),
                _ => return Err(Reply::unexpected("a request for connections")),
            }
        }
    }

    async fn close_connection(&self, id: u64) -> Result<bool> {
        let reply = confirmed(self.call(Administer::CloseConnection { id }).await?).await?;
        Ok(!matches!(reply, Reply::Absent))
    }

    async fn purge(&self, queue: &Destination, selection: Selection) -> Result<Swept> {
        self.bulk(queue, BulkAction::Purge, selection).await
    }

    async fn move_messages(
        &self,
        from: &Destination,
        to: &Destination,
        selection: Selection,
    ) -> Result<Swept> {
        self.bulk(from, BulkAction::MoveTo(to.clone()), selection).await
    }

    async fn redrive(&self, dead_letters: &Destination, selection: Selection) -> Result<Swept> {
        self.bulk(dead_letters, BulkAction::Redrive, selection).await
    }

    async fn pause(&self, destination: &Destination) -> Result<()> {
        self.set_paused(destination, true).await
    }

    async fn resume(&self, destination: &Destination) -> Result<()> {
        self.set_paused(destination, false).await
    }

    async fn delete(&self, destination: &Destination, progress: Progress) -> Result<u64> {
        let everything = Selection::new().progress(progress);
        Ok(self.bulk(destination, BulkAction::Delete, everything).await?.messages)
    }

    async fn backup(&self, directory: &Path, progress: Progress) -> Result<u64> {
        self.0.check_open()?;
        let backups = self.0.backups.clone().ok_or_else(|| {
            let description =
                "this URL names no store on this machine; back it up where it is kept";
            Error::new(ErrorKind::Unsupported, description)
        })?;
        let (directory, mut if_cancelled) = (directory.to_owned(), Stopper(Some(progress.clone())));
        let copied =
            current_runtime()?.spawn_blocking(move || backups.back_up(&directory, &progress)).await;
        if_cancelled.0 = None;
        copied.map_err(|error| {
            Error::new(ErrorKind::Other, format!("the backup did not finish: {error}"))
        })?
    }
}

fn sort_key(stats: &Stats) -> impl Ord {
    let name = stats.subscription.as_ref().and_then(Subscription::name);
    (stats.destination.kind() as u8, stats.destination.name(), name, &stats.client_id)
}

struct Stopper(Option<Progress>);

impl Drop for Stopper {
    fn drop(&mut self) {
        self.0.iter().for_each(Progress::stop);
    }
}

opaque_debug!(AdminHandle);
