//! The last hour of arrivals and departures.
//!
//! A sample has only the queues in which something happened, so idle ones cost nothing.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jms_core::{Destination, Stats};
use serde::Serialize;

const SPAN_MILLIS: u64 = 3_600_000;
/// Past this many changes in all, the oldest samples go early.
const MOST_CHANGES: usize = 1 << 20;
/// The present rates are those of the samples within this long of the newest.
const RECENT: Duration = Duration::from_secs(12);

/// A queue, a topic, or one of a topic's subscriptions.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) destination: Destination,
    pub(crate) subscription: Option<u64>,
}

impl Key {
    pub(crate) fn of(stats: &Stats) -> Self {
        Self { destination: stats.destination.clone(), subscription: stats.subscription_id }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Counts {
    depth: u64,
    departed: u64,
}

struct Change {
    key: Arc<Key>,
    arrived: u32,
    departed: u32,
}

struct Sample {
    time: u64,
    length: Duration,
    changes: Vec<Change>,
}

/// Messages a second.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Rates {
    #[serde(rename = "in_per_second")]
    pub(crate) arriving: f64,
    #[serde(rename = "out_per_second")]
    pub(crate) departing: f64,
}

impl Rates {
    fn add(&mut self, change: &Change, over: Duration) {
        self.arriving += f64::from(change.arrived) / over.as_secs_f64();
        self.departing += f64::from(change.departed) / over.as_secs_f64();
    }
}

#[derive(Serialize)]
pub(crate) struct Point {
    time: u64,
    depth: u64,
    #[serde(flatten)]
    rates: Rates,
}

#[derive(Clone, Default)]
pub(crate) struct History {
    samples: VecDeque<Arc<Sample>>,
    latest: Arc<HashMap<Arc<Key>, Counts>>,
}

impl History {
    /// Adds the statistics that were taken at `time`, and `length` after the last ones.
    pub(crate) fn add(&mut self, all: &[Stats], time: u64, length: Option<Duration>) {
        let mut now = HashMap::<Arc<Key>, Counts>::with_capacity(all.len());
        for stats in all {
            let key = Key::of(stats);
            let key = self
                .latest
                .get_key_value(&key)
                .map_or_else(|| Arc::new(key), |(known, _)| known.clone());
            let counts = now.entry(key).or_default();
            (counts.depth, counts.departed) =
                (counts.depth + stats.depth, counts.departed + stats.departed);
        }
        let before = std::mem::replace(&mut self.latest, Arc::new(now));
        let Some(length) = length.filter(|length| !length.is_zero()) else { return };
        let gone = before.keys().filter(|key| !self.latest.contains_key(*key));
        let changes = self.latest.keys().chain(gone).filter_map(|key| {
            let [before, now] =
                [&before, &self.latest].map(|all| all.get(key).copied().unwrap_or_default());
            // The count of departures may have started again, or may lag behind the depth.
            let counted = now.departed.checked_sub(before.departed).unwrap_or(now.departed);
            let departed = counted.max(before.depth.saturating_sub(now.depth));
            let [arrived, departed] = [departed + now.depth - before.depth, departed]
                .map(|count| u32::try_from(count).unwrap_or(u32::MAX));
            (arrived > 0 || departed > 0).then(|| Change { key: key.clone(), arrived, departed })
        });
        self.samples.push_back(Arc::new(Sample { time, length, changes: changes.collect() }));
        let mut size: usize = self.samples.iter().map(|one| one.changes.len()).sum();
        while let Some(oldest) =
            self.samples.front().filter(|one| one.time + SPAN_MILLIS < time || size > MOST_CHANGES)
        {
            size -= oldest.changes.len();
            self.samples.pop_front();
        }
    }

    /// The present rates of all that have any.
    pub(crate) fn rates(&self) -> HashMap<Arc<Key>, Rates> {
        let (mut recent, mut length) = (Vec::new(), Duration::ZERO);
        for sample in self.samples.iter().rev() {
            if length >= RECENT {
                break;
            }
            length += sample.length;
            recent.extend(&sample.changes);
        }
        let mut rates = HashMap::<_, Rates>::new();
        recent
            .into_iter()
            .for_each(|change| rates.entry(change.key.clone()).or_default().add(change, length));
        rates
    }

    /// The sums over all that are wanted, oldest first.
    pub(crate) fn points(&self, is_wanted: impl Fn(&Key) -> bool) -> Vec<Point> {
        let mut verdicts = HashMap::new();
        let mut is_wanted =
            |key: &Arc<Key>| *verdicts.entry(Arc::as_ptr(key)).or_insert_with(|| is_wanted(key));
        let mut depth: u64 =
            self.latest.iter().filter(|(key, _)| is_wanted(key)).map(|(_, one)| one.depth).sum();
        let mut points = Vec::new();
        for sample in self.samples.iter().rev() {
            let mut point = Point { time: sample.time, depth, rates: Rates::default() };
            for change in sample.changes.iter().filter(|change| is_wanted(&change.key)) {
                point.rates.add(change, sample.length);
                depth = depth
                    .saturating_add_signed(i64::from(change.departed) - i64::from(change.arrived));
            }
            points.push(point);
        }
        points.reverse();
        points
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stats(name: &str, depth: u64, departed: u64) -> Stats {
        let mut stats = Stats::new(Destination::queue(name).unwrap());
        (stats.depth, stats.departed) = (depth, departed);
        stats
    }

    fn series(history: &History, name: &str) -> Vec<(u64, f64, f64)> {
        let points = history.points(|key| key.destination.name() == name);
        points.iter().map(|one| (one.depth, one.rates.arriving, one.rates.departing)).collect()
    }

    #[test]
    fn rates_outlast_a_count_that_starts_again_and_a_queue_that_goes() {
        let (mut history, step) = (History::default(), Some(Duration::from_secs(10)));
        history.add(&[stats("a", 100, 5000), stats("b", 7, 0)], 0, None);
        history.add(&[stats("a", 120, 5030), stats("b", 7, 0)], 10_000, step);
        history.add(&[stats("a", 120, 10), stats("b", 7, 0)], 20_000, step);
        history.add(&[stats("b", 7, 0)], 30_000, step);
        assert_eq!(series(&history, "a"), [(120, 5., 3.), (120, 1., 1.), (0, 0., 12.)]);
        assert_eq!(series(&history, "b"), [(7, 0., 0.); 3]);
    }

    #[test]
    fn only_an_hour_is_kept() {
        let mut history = History::default();
        for minute in 0..200 {
            history.add(&[stats("a", minute, 0)], minute * 60_000, Some(Duration::from_secs(60)));
        }
        let depths: Vec<_> = series(&history, "a").iter().map(|one| one.0).collect();
        assert_eq!(depths, Vec::from_iter(139..200));
    }
}
