//! Selectors under the engine's lock. A step does at most about a millisecond of their work, and
//! an evaluation that needs more is set aside for a later one.

use jms_core::internal::{Budget, Findings};
use jms_core::{Envelope, Selector};
use rustc_hash::FxHashMap;

/// What is set aside is forgotten once nobody has come back to it for this long.
const PATIENCE_MILLIS: u64 = 30_000;

/// A caller asks again at once, and another's send takes the lock a dozen times, so this is less
/// than the whole slice that a send gets between its pauses.
const STEP_BUDGET: Budget = Budget(Budget::SLICE.0 / 4);

/// Which message is being judged.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    /// The one with this sequence number.
    Accepted(u64),
    /// That dead letter, as it would go back.
    Redriven(u64),
    /// One that has no number yet, by its address.
    Arriving(usize),
}

impl Subject {
    pub(crate) fn arriving(envelope: &Envelope) -> Self {
        Self::Arriving(std::ptr::from_ref(envelope.headers()).addr())
    }
}

struct Unfinished {
    findings: Findings,
    last_used: u64,
    /// Keeps another message from getting the address of one that is arriving.
    _arriving: Option<Envelope>,
}

#[derive(Default)]
pub(crate) struct SelectorWork {
    /// What is left for the current step.
    pub(crate) budget: Budget,
    unfinished: FxHashMap<Subject, Unfinished>,
    now: u64,
    pruned_at: u64,
}

impl SelectorWork {
    #[inline]
    pub(crate) fn begin_step(&mut self, steady_now: u64) {
        (self.budget, self.now) = (STEP_BUDGET, steady_now);
        if !self.unfinished.is_empty() && steady_now >= self.pruned_at + PATIENCE_MILLIS / 4 {
            self.unfinished.retain(|_, one| steady_now < one.last_used + PATIENCE_MILLIS);
            self.pruned_at = steady_now;
        }
    }

    /// Whether the selector, if there is one, takes the message with this sequence number. `None`
    /// if that takes more steps to tell.
    #[inline]
    pub(crate) fn selects(
        &mut self,
        selector: Option<&Selector>,
        seq: u64,
        envelope: &Envelope,
    ) -> Option<bool> {
        let Some(selector) = selector else { return Some(true) };
        self.evaluate(Subject::Accepted(seq), envelope, |budget, findings| {
            selector.matches_within(envelope, budget, findings)
        })
    }

    /// Runs `judge` with what is known of the message, and keeps that if `judge` does not finish.
    pub(crate) fn evaluate<T>(
        &mut self,
        subject: Subject,
        envelope: &Envelope,
        judge: impl FnOnce(&mut Budget, &mut Findings) -> Option<T>,
    ) -> Option<T> {
        if !self.unfinished.is_empty()
            && let Some(known) = self.unfinished.get_mut(&subject)
        {
            known.last_used = self.now;
            return judge(&mut self.budget, &mut known.findings);
        }
        let mut findings = Findings::default();
        let verdict = judge(&mut self.budget, &mut findings);
        // A verdict that used up the step is kept too, or the next selector would never begin.
        if (verdict.is_none() || self.budget.0 == 0) && !findings.is_empty() {
            let _arriving = matches!(subject, Subject::Arriving(_)).then(|| envelope.clone());
            self.unfinished
                .insert(subject, Unfinished { findings, last_used: self.now, _arriving });
        }
        verdict
    }

    pub(crate) fn forget(&mut self, subject: Subject) {
        if !self.unfinished.is_empty() {
            self.unfinished.remove(&subject);
        }
    }
}
