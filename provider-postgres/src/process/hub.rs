//! Which of a process's connections consume from which queues, and waking those.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;
use uuid::Uuid;

use crate::request::UPKEEP;

/// A notice's payload is limited to 8,000 bytes.
const QUEUES_IN_A_NOTICE: usize = 200;

/// Hands a call to one connection.
pub(crate) type Bell = Arc<dyn Fn(Call) + Send + Sync>;

/// News that a queue may have a message. It goes to one connection at a time, so that one message
/// does not send them all to the database. Dropping it passes it on.
pub(crate) struct Call {
    pub(crate) queue: Uuid,
    rest: VecDeque<Bell>,
}

impl Call {
    /// For a connection that has found the queue empty.
    pub(crate) fn end(mut self) {
        self.rest.clear();
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some(next) = self.rest.pop_front() {
            next(Self { queue: self.queue, rest: std::mem::take(&mut self.rest) });
        }
    }
}

#[derive(Default)]
struct Watched {
    bells: VecDeque<Bell>,
    /// No fresh entry has a lower id, or ever will.
    floor: i64,
    /// Whether it has been searched since its floor was last raised.
    is_busy: bool,
}

#[derive(Default)]
pub(crate) struct Hub {
    queues: Mutex<HashMap<Uuid, Watched>>,
    /// The queues of which other processes have yet to be told.
    untold: Mutex<BTreeSet<Uuid>>,
    /// The queues to wake a few times more, and how many.
    echoes: Mutex<HashMap<Uuid, u8>>,
    /// What `jms.horizon` last gave.
    pub(crate) horizon: AtomicI64,
    pub(crate) is_alone: AtomicBool,
    pub(crate) has_untold: Notify,
    pub(crate) has_echoes: Notify,
    pub(crate) has_become_busy: Notify,
    pub(crate) has_upkeep: Notify,
}

impl Hub {
    pub(crate) fn watch(&self, queue: Uuid, bell: &Bell) {
        self.queues.lock().entry(queue).or_default().bells.push_back(bell.clone());
    }

    pub(crate) fn unwatch(&self, queue: Uuid, bell: &Bell) {
        let mut queues = self.queues.lock();
        if let Some(watched) = queues.get_mut(&queue) {
            watched.bells.retain(|other| !Arc::ptr_eq(other, bell));
            if watched.bells.is_empty() {
                queues.remove(&queue);
            }
        }
    }

    /// For a search of the queue.
    pub(crate) fn floor(&self, queue: Uuid) -> i64 {
        let mut queues = self.queues.lock();
        let Some(watched) = queues.get_mut(&queue) else { return 0 };
        if !std::mem::replace(&mut watched.is_busy, true) {
            self.has_become_busy.notify_one();
        }
        watched.floor
    }

    /// The busy queues or all, with their floors. They count as idle until they are next searched.
    pub(crate) fn take_floors(&self, all: bool) -> (Vec<Uuid>, Vec<i64>) {
        let mut queues = self.queues.lock();
        let wanted = |(queue, one): (&Uuid, &mut Watched)| {
            (std::mem::take(&mut one.is_busy) || all).then_some((*queue, one.floor))
        };
        queues.iter_mut().filter_map(wanted).unzip()
    }

    pub(crate) fn raise_floor(&self, queue: Uuid, floor: i64) {
        self.queues.lock().entry(queue).and_modify(|watched| watched.floor = floor);
    }

    /// Wakes the queues' consumers in every process.
    pub(crate) fn wake(&self, queues: impl Iterator<Item = Uuid>) {
        for queue in queues {
            self.wake_here(queue);
            if !self.is_alone.load(Relaxed) && self.untold.lock().insert(queue) {
                self.has_untold.notify_one();
            }
        }
    }

    pub(crate) fn wake_here(&self, queue: Uuid) {
        if queue == UPKEEP {
            return self.has_upkeep.notify_one();
        }
        let rest = self.queues.lock().get_mut(&queue).map(|watched| {
            let all = watched.bells.clone();
            watched.bells.rotate_left(all.len().min(1));
            all
        });
        drop(rest.map(|rest| Call { queue, rest }));
    }

    pub(crate) fn wake_all_here(&self) {
        let queues: Vec<_> = self.queues.lock().keys().copied().collect();
        queues.into_iter().for_each(|queue| self.wake_here(queue));
    }

    /// The payloads that tell of what is untold: this process's id, and then queues.
    pub(crate) fn take_notices(&self, own: i32) -> Vec<String> {
        let untold = Vec::from_iter(std::mem::take(&mut *self.untold.lock()));
        let notice = |queues: &[Uuid]| {
            queues.iter().fold(own.to_string(), |text, one| format!("{text} {one}"))
        };
        untold.chunks(QUEUES_IN_A_NOTICE).map(notice).collect()
    }

    /// A notice from the process 0 is an application's, and stands for others that were not sent.
    pub(crate) fn hear(&self, own: i32, notice: &str) {
        let mut words = notice.split(' ');
        let Some(sender) =
            words.next().and_then(|id| id.parse().ok()).filter(|id: &i32| *id != own)
        else {
            return;
        };
        self.is_alone.fetch_and(sender == 0, Relaxed);
        for queue in words.filter_map(|word| word.parse().ok()) {
            self.wake_here(queue);
            if sender == 0 && (queue == UPKEEP || self.queues.lock().contains_key(&queue)) {
                self.echoes.lock().insert(queue, 16);
                self.has_echoes.notify_one();
            }
        }
    }

    /// Wakes each queue at the 1st, 4th and 16th call after its notice. False if none is left.
    pub(crate) fn echo(&self) -> bool {
        let (mut due, mut echoes) = (Vec::new(), self.echoes.lock());
        echoes.retain(|queue, left| {
            *left -= 1;
            due.extend(matches!(left, 15 | 12 | 0).then_some(*queue));
            *left > 0
        });
        let is_left = !echoes.is_empty();
        drop(echoes);
        due.into_iter().for_each(|queue| self.wake_here(queue));
        is_left
    }
}
