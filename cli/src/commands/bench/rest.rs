//! The workload in which nothing happens.

use std::time::Instant;

use futures::FutureExt;
use jms_api::{AckMode, Source};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::latency::Latencies;
use super::report::Measured;
use super::{Bench, process};
use crate::failure::{Failure, Result};

pub(super) async fn idle(bench: &Bench<'_>, queues: usize) -> Result<Measured> {
    let session = bench.connection.create_session(AckMode::Auto).await?;
    let mut waiting = JoinSet::new();
    for number in 0..queues {
        let source = Source::queue(format!("{}.{number}", bench.name))?;
        let mut consumer = session.create_consumer(source).await?;
        let (is_waiting, until_waiting) = oneshot::channel();
        waiting.spawn(async move {
            let announce = async { is_waiting.send(()) }.then(|_| std::future::pending());
            tokio::select! {
                biased;
                received = consumer.receive() => received.map(drop),
                never = announce => never,
            }
        });
        // A task that has ended instead is found below.
        let _ = until_waiting.await;
    }
    let (start, before) = (Instant::now(), process::cpu_time());
    if let Ok(Some(ended)) = tokio::time::timeout(bench.duration, waiting.join_next()).await {
        ended.map_err(Failure::failed)??;
        return Err(Failure::failed("a receive on an empty queue ended"));
    }
    let cpu_time = process::cpu_time().zip(before).map(|(now, before)| now.saturating_sub(before));
    Ok(Measured { cpu_time, ..Measured::new(0, start.elapsed(), Latencies::new()?) })
}
