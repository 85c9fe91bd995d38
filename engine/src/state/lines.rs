//! The operations that wait, in one line for each destination, and which of them to try again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jms_core::Destination;
use jms_core::backend::Responder;

use super::operation::{Obstacle, Operation};

/// A line's destination. A commit that sends nothing has none.
type Name = Option<Destination>;

pub(crate) struct Line {
    /// What stopped its head.
    pub(crate) obstacle: Obstacle,
    /// Its length is bounded by the producers' windows.
    pub(crate) waiting: VecDeque<Parked>,
}

pub(crate) struct Parked {
    pub(crate) operation: Operation,
    pub(crate) responder: Responder,
}

impl Line {
    /// The destination of the queue that is full, unless the obstacle is the whole store's.
    fn full_queue(&self) -> Option<Destination> {
        match &self.obstacle {
            Obstacle::Bound { of, .. } => of.clone(),
            Obstacle::Retention { of, .. } => Some(of.clone()),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Lines {
    lines: BTreeMap<Name, Line>,
    by_full_queue: BTreeSet<(Option<Destination>, Name)>,
    /// Where room has come since the lines were last tried. `None` is the whole store.
    freed: BTreeSet<Option<Destination>>,
    /// Something else has changed, after which any of them may go in.
    pub(crate) are_all_due: bool,
    /// A timer is set for the operations whose selectors have not finished.
    pub(crate) is_evaluating_due: bool,
}

impl Lines {
    pub(crate) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub(crate) fn get(&self, name: &Name) -> Option<&Line> {
        self.lines.get(name)
    }

    /// A line that is empty is dropped.
    pub(crate) fn put(&mut self, name: Name, line: Line) {
        if !line.waiting.is_empty() {
            self.by_full_queue.insert((line.full_queue(), name.clone()));
            self.lines.insert(name, line);
        }
    }

    pub(crate) fn take(&mut self, name: &Name) -> Option<Line> {
        let line = self.lines.remove(name)?;
        self.by_full_queue.remove(&(line.full_queue(), name.clone()));
        Some(line)
    }

    pub(crate) fn names(&self) -> BTreeSet<Name> {
        self.lines.keys().cloned().collect()
    }

    fn waiting_on(&self, queue: Option<Destination>) -> impl Iterator<Item = &Name> {
        let from = self.by_full_queue.range((queue.clone(), None)..);
        from.map_while(move |(full, name)| (*full == queue).then_some(name))
    }

    /// For an obstacle that is the whole store's.
    pub(crate) fn stopped_by(&self, obstacle: &Obstacle) -> BTreeSet<Name> {
        let is_stopped = |name: &&Name| self.get(name).is_some_and(|one| one.obstacle == *obstacle);
        self.waiting_on(None).filter(is_stopped).cloned().collect()
    }

    /// There is more room in the store, and if one is given, in a queue of this destination.
    #[inline]
    pub(crate) fn notice_room(&mut self, queue: Option<&Destination>) {
        if !self.is_empty() {
            self.freed.extend([None, queue.cloned()]);
        }
    }

    /// The lines that the room noticed so far could let in.
    pub(crate) fn take_relieved(&mut self) -> BTreeSet<Name> {
        let freed = std::mem::take(&mut self.freed);
        freed.into_iter().flat_map(|queue| self.waiting_on(queue)).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use jms_core::backend::{Few, OperationId, SessionId};

    use super::*;
    use crate::state::ids::{ConnectionId, SessionRef};

    #[test]
    fn room_in_one_queue_has_only_its_line_and_those_of_the_whole_store_tried() {
        let (mut lines, name) = (Lines::default(), |n| Destination::queue(format!("q{n}")).ok());
        for n in 0..1000 {
            let session = SessionRef(ConnectionId(1), SessionId(1));
            let operation = Operation::new(session, OperationId(n), Few::default(), None);
            let waiting = [Parked { operation, responder: Responder::pair().0 }].into();
            let obstacle = Obstacle::Bound { of: name(n).filter(|_| n > 0), name: "a bound" };
            lines.put(name(n), Line { obstacle, waiting });
        }
        lines.notice_room(name(7).as_ref());
        assert_eq!(lines.take_relieved(), [name(0), name(7)].into());
        assert!(lines.take_relieved().is_empty());
    }
}
