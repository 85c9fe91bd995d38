//! Bounded Tokio channels between tasks, with one allocation for each message.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{Sender, channel};
use tokio::task::JoinSet;

use crate::Result;

const CAPACITY: usize = 1024;
/// Messages between looks at the clock.
const STRIDE: u64 = 256;

/// Gives the senders of `count` channels, each with a task that counts what it receives.
fn open<T: Send + 'static>(count: usize) -> (Vec<Sender<T>>, JoinSet<u64>) {
    let mut receivers = JoinSet::new();
    let senders = (0..count).map(|_| {
        let (sender, mut receiver) = channel(CAPACITY);
        receivers.spawn(async move {
            let mut received = 0;
            while let Some(message) = receiver.recv().await {
                drop(std::hint::black_box(message));
                received += 1;
            }
            received
        });
        sender
    });
    (senders.collect(), receivers)
}

/// The numbers of the messages to send, for as long as the run lasts.
fn numbers(duration: Duration) -> impl Iterator<Item = u64> {
    let start = Instant::now();
    (0..).take_while(move |number| number % STRIDE != 0 || start.elapsed() < duration)
}

async fn rate(
    producer: impl Future<Output = Result<()>> + Send + 'static,
    receivers: JoinSet<u64>,
    copies: usize,
) -> Result<f64> {
    let start = Instant::now();
    tokio::spawn(producer).await??;
    let received: u64 = receivers.join_all().await.into_iter().sum();
    Ok(received as f64 / copies as f64 / start.elapsed().as_secs_f64())
}

pub(crate) async fn one_to_one(size: usize, duration: Duration) -> Result<f64> {
    let (senders, receivers) = open(1);
    let producer = async move {
        for number in numbers(duration) {
            senders[0].send(vec![number as u8; size]).await?;
        }
        Ok(())
    };
    rate(producer, receivers, 1).await
}

pub(crate) async fn one_to_all(size: usize, subscribers: usize, duration: Duration) -> Result<f64> {
    let (senders, receivers) = open(subscribers);
    let producer = async move {
        for number in numbers(duration) {
            let message: Arc<[u8]> = std::iter::repeat_n(number as u8, size).collect();
            for sender in &senders {
                sender.send(message.clone()).await?;
            }
        }
        Ok(())
    };
    rate(producer, receivers, subscribers).await
}

pub(crate) async fn by_key(size: usize, subscribers: usize, duration: Duration) -> Result<f64> {
    let (senders, receivers) = open(subscribers);
    let senders: HashMap<u64, _> = (0..).zip(senders).collect();
    let producer = async move {
        for number in numbers(duration) {
            senders[&(number % subscribers as u64)].send(vec![number as u8; size]).await?;
        }
        Ok(())
    };
    rate(producer, receivers, 1).await
}
