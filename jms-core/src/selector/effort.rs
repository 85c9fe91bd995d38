//! Evaluating selectors a slice at a time, for a caller that holds a lock which others need.
//!
//! Work is counted in units of about a nanosecond, such as one byte searched.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Selector;
use super::field::Fields;
use super::like;
use crate::Envelope;

/// What any evaluation may take without drawing on a budget. Most never need more, and so cost no
/// more than the copy of a message that they decide on.
const FREE_WORK: usize = 512;

/// The work that costly selectors may still do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Budget(pub usize);

impl Budget {
    /// About a millisecond.
    pub const SLICE: Self = Self(1 << 20);
}

/// What costly selectors have found out so far about one message.
#[derive(Default)]
#[allow(
    clippy::box_collection,
    reason = "one is made for each evaluation, and nearly all stay empty"
)]
pub struct Findings(Option<Box<HashMap<SameText, Finding>>>);

enum Finding {
    Verdict(bool),
    Unfinished(Trail),
}

/// An evaluation is taken up again by repeating it, with the results of its searches at hand.
#[derive(Default)]
struct Trail {
    results: smallvec::SmallVec<[bool; 16]>,
    current: like::Progress,
}

struct SameText(Selector);

impl PartialEq for SameText {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.0, &other.0.0) || self.0.as_str() == other.0.as_str()
    }
}

impl Eq for SameText {}

impl Hash for SameText {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.0.text_hash.hash(state);
    }
}

impl Findings {
    /// Whether no selector has needed to keep anything here.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    fn take(&mut self, selector: &Selector) -> Option<Finding> {
        self.0.as_mut()?.remove(&SameText(selector.clone()))
    }

    fn put(&mut self, selector: &Selector, finding: Finding) {
        self.0.get_or_insert_default().insert(SameText(selector.clone()), finding);
    }
}

impl fmt::Debug for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Findings").finish_non_exhaustive()
    }
}

/// Meters the tests whose cost depends on the message, in one evaluation.
pub(super) struct Meter(RefCell<Metering>);

struct Metering {
    work: usize,
    /// Whether a test may begin that could take more than is left.
    may_overdraw: bool,
    trail: Trail,
    replayed: usize,
    has_run_out: bool,
}

impl Meter {
    /// Runs a test that takes at most `most_work`. Once work has run out, the result means nothing.
    pub(super) fn test(
        &self,
        most_work: usize,
        test: impl FnOnce(&mut like::Progress, &mut usize) -> Option<bool>,
    ) -> bool {
        let this = &mut *self.0.borrow_mut();
        if let Some(&result) = this.trail.results.get(this.replayed) {
            this.replayed += 1;
            return result;
        }
        let can_begin = most_work <= this.work || (this.may_overdraw && this.work > 0);
        if can_begin
            && !this.has_run_out
            && let Some(result) = test(&mut this.trail.current, &mut this.work)
        {
            this.trail.results.push(result);
            (this.trail.current, this.replayed) = (Default::default(), this.replayed + 1);
            return result;
        }
        this.has_run_out = true;
        false
    }
}

impl Selector {
    /// As [`matches`](Self::matches), but gives `None` if the budget runs out. Calling again with
    /// the same message and `findings` carries on, and any budget above zero makes progress.
    ///
    /// The budget can be overdrawn by one pass over the selector and one over a property.
    #[doc(hidden)]
    #[inline]
    pub fn matches_within(
        &self,
        envelope: &Envelope,
        budget: &mut Budget,
        findings: &mut Findings,
    ) -> Option<bool> {
        self.selects_within(&Fields::of(envelope), budget, findings)
    }

    #[inline]
    pub(super) fn selects_within(
        &self,
        fields: &Fields<'_>,
        budget: &mut Budget,
        findings: &mut Findings,
    ) -> Option<bool> {
        if !self.0.cost.depends_on_message && self.0.cost.walk <= FREE_WORK {
            return Some(self.selects(fields, None));
        }
        self.selects_metered(fields, budget, findings)
    }

    fn selects_metered(
        &self,
        fields: &Fields<'_>,
        budget: &mut Budget,
        findings: &mut Findings,
    ) -> Option<bool> {
        let walk = self.0.cost.walk;
        let trail = match findings.take(self) {
            Some(Finding::Unfinished(trail)) if budget.0 > 0 => trail,
            Some(known) => {
                let verdict =
                    if let Finding::Verdict(verdict) = known { Some(verdict) } else { None };
                findings.put(self, known);
                return verdict;
            }
            None if budget.0 == 0 && walk > FREE_WORK => return None,
            None => Trail::default(),
        };
        // The walk is paid for afterwards, or a long selector would never get to its tests.
        let allowed = budget.0.saturating_add(FREE_WORK.saturating_sub(walk));
        let may_overdraw = budget.0 > 0;
        let metering =
            Metering { work: allowed, may_overdraw, trail, replayed: 0, has_run_out: false };
        let meter = Meter(RefCell::new(metering));
        let verdict = self.selects(fields, Some(&meter));
        let Metering { work, trail, has_run_out, .. } = meter.0.into_inner();
        let drawn = (allowed - work + walk).saturating_sub(FREE_WORK);
        budget.0 = budget.0.saturating_sub(drawn);
        if has_run_out {
            findings.put(self, Finding::Unfinished(trail));
            return None;
        }
        if drawn > 0 || !findings.is_empty() {
            findings.put(self, Finding::Verdict(verdict));
        }
        Some(verdict)
    }
}
