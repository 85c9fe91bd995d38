//! Compares a reopened store with what its clients were promised.
//!
//! Whatever is found, or missing, is evidence that some change did or did not happen. The evidence
//! must agree with the change's reply, and where there was no reply it must agree with itself.

use std::collections::{BTreeMap, BTreeSet};

use jms_core::backend::Transfer;

use crate::coverage::{Coverage, Event};
use crate::model::{Change, CopyKey, Fate, Model, QueueCopy};
use crate::queues::Queue;
use crate::survey::Survey;

struct Audit<'a> {
    model: &'a Model,
    coverage: &'a mut Coverage,
    now: u64,
    was_closed: bool,
    /// For changes with no reply: whether each happened, and the first thing that showed it.
    verdicts: BTreeMap<Change, (bool, String)>,
    found: BTreeMap<CopyKey, QueueCopy>,
}

/// Checks the survey, and then makes it the model's new starting point.
pub(crate) fn audit(
    model: &mut Model,
    survey: Survey,
    was_closed: bool,
    now: u64,
    coverage: &mut Coverage,
) {
    if was_closed {
        model.confirm_the_rest();
    }
    let (verdicts, found) = Default::default();
    let mut audit = Audit { model, coverage, now, was_closed, verdicts, found };
    for (queues, is_delayed) in [(&survey.ready, false), (&survey.delayed, true)] {
        queues.iter().for_each(|(queue, offers)| audit.check_queue(*queue, offers, is_delayed));
    }
    audit.check_missing();
    audit.check_subscriptions(&survey);
    audit.check_records(&survey);
    audit.check_tokens(&survey);

    model.copies = audit.found;
    (model.subscriptions, model.records) = (survey.subscriptions, survey.records);
    model.subscription_changes.clear();
    model.unanswered_records.clear();
    for (token, remembered) in model.tokens.iter_mut().zip(survey.remembered) {
        (token.remembered, token.unanswered) = (remembered, Vec::new());
    }
    model.confirm_the_rest();
}

impl Audit<'_> {
    fn testify(&mut self, change: Change, happened: bool, evidence: impl Fn() -> String) {
        let fate = self.model.fate(change);
        if fate != Fate::Unknown {
            assert_eq!(happened, fate != Fate::Refused, "{change:?} was {fate:?}: {}", evidence());
        } else if let Some((verdict, earlier)) = self.verdicts.get(&change) {
            assert_eq!(*verdict, happened, "{change:?} is half done: {earlier}, {}", evidence());
            self.coverage.count(Event::AtomicityChecked);
        } else {
            self.verdicts.insert(change, (happened, evidence()));
            let event = if happened { Event::UnknownChangeKept } else { Event::UnknownChangeLost };
            self.coverage.count(event);
        }
    }

    fn check_queue(&mut self, queue: Queue, offers: &[Transfer], is_delayed: bool) {
        let mut before = Vec::new();
        for offer in offers {
            let key @ (_, number) = self.model.identify(queue, &offer.envelope);
            let sent = &self.model.messages[number];
            assert!(sent.is_persistent(), "{key:?} was not persistent, but is back");
            let is_due = sent.envelope.headers().delivery_time <= self.now;
            assert_eq!(is_delayed, !is_due, "{key:?} does not keep its delivery time");
            if queue != Queue::Dead {
                assert!(!self.model.is_expired(number, self.now), "{key:?} has expired");
                let overtaker = before.iter().find(|one| self.model.must_precede(number, **one));
                assert!(overtaker.is_none(), "{overtaker:?} has overtaken {key:?}");
                before.push(number);
            }
            self.check_found(key, queue == Queue::Dead, offer.delivery_count);
            self.coverage.count(Event::MessageRecovered);
            self.coverage.count_if(is_delayed, Event::DelayedMessageRecovered);
            self.coverage.count_if(queue == Queue::Dead, Event::DeadLetterRecovered);
        }
    }

    fn check_found(&mut self, key: CopyKey, is_dead: bool, count: u32) {
        let mut copy = self.model.copies[&key].clone();
        let evidence = || format!("{key:?} is there");
        self.testify(self.model.messages[key.1].change, true, evidence);
        let mut undone = vec![copy.acknowledged_by];
        if is_dead {
            assert!(copy.may_be_dead(), "{key:?} was dead-lettered for no reason: {copy:?}");
            copy.note_dead();
        } else {
            assert!(!copy.dead, "{key:?} is back from the dead-letter queue");
            undone.extend([copy.dead_lettered_by, copy.unsubscribed_by]);
        }
        undone.into_iter().flatten().for_each(|change| self.testify(change, false, evidence));

        let next = copy.handovers + 1;
        let promised = copy.least_counts.iter().filter(|(by, _)| self.model.is_confirmed(*by));
        let least = promised.map(|(_, least)| *least).fold(1 + u32::from(copy.held), u32::max);
        let allowed = if self.was_closed { next..=next } else { least..=next + 1 };
        assert!(allowed.contains(&count), "{key:?} has count {count}, not {allowed:?}: {copy:?}");
        self.coverage.count_if(least > 2, Event::DeliveryCountRecovered);

        let (handovers, least_counts) = (count - 1, vec![(Change::CERTAIN, count)]);
        let (dead, backs_off_until) = (is_dead, copy.backs_off_until);
        let copy =
            QueueCopy { dead, handovers, least_counts, backs_off_until, ..QueueCopy::default() };
        assert!(self.found.insert(key, copy).is_none(), "{key:?} is there twice");
    }

    fn check_missing(&mut self) {
        let model = self.model;
        for (&key, copy) in &model.copies {
            let sent = &model.messages[key.1];
            let is_dead =
                copy.dead || copy.dead_lettered_by.is_some_and(|by| model.is_confirmed(by));
            let may_vanish = !key.0.is_lasting() || model.may_vanish(key, self.now);
            if self.found.contains_key(&key) || !sent.is_persistent() || (may_vanish && !is_dead) {
                continue;
            }
            let unsent = (!model.is_confirmed(sent.change)).then_some((sent.change, false));
            let removals = [copy.acknowledged_by, copy.unsubscribed_by.filter(|_| !is_dead)];
            let excuses: Vec<_> =
                removals.into_iter().flatten().map(|by| (by, true)).chain(unsent).collect();
            match excuses[..] {
                [] => panic!("{key:?} is lost: {copy:?}"),
                [(by, happened)] => self.testify(by, happened, || format!("{key:?} is gone")),
                _ => {}
            }
        }
    }

    fn check_subscriptions(&mut self, survey: &Survey) {
        for queue in Queue::DURABLE {
            let [found, latest] = [&survey.subscriptions, &self.model.subscriptions]
                .map(|subscriptions| subscriptions.get(&queue).copied());
            let change = self.model.subscription_changes.get(&queue).copied();
            let (change, before) = change.unwrap_or((Change::CERTAIN, latest));
            assert!(found == latest || found == before, "{queue:?} is {found:?}, not {latest:?}");
            self.testify(change, found == latest, || format!("{queue:?} is {found:?}"));
            self.coverage.count_if(found.is_some(), Event::SubscriptionRecovered);
        }
    }

    fn check_records(&mut self, survey: &Survey) {
        let model = self.model;
        let changed = model.unanswered_records.iter().map(|(_, record)| &record.key);
        let keys: BTreeSet<_> =
            model.records.keys().chain(survey.records.keys()).chain(changed).collect();
        for key in keys {
            let (found, before) = (survey.records.get(key), model.records.get(key));
            let evidence = || format!("record {key} is {found:?}");
            match model.unanswered_records.iter().find(|(_, record)| record.key == *key) {
                Some((change, record)) if record.value.as_ref() != before => {
                    assert!(found == before || found == record.value.as_ref(), "{}", evidence());
                    self.testify(*change, found != before, evidence);
                }
                _ => assert_eq!(found, before, "record {key} has changed"),
            }
            self.coverage.count_if(found.is_some(), Event::RecordRecovered);
        }
    }

    fn check_tokens(&mut self, survey: &Survey) {
        for (token, &found) in self.model.tokens.iter().zip(&survey.remembered) {
            let evidence = || format!("{:?} is remembered: {found}", token.first_send.dedup);
            if found == token.remembered {
                token.unanswered.iter().for_each(|change| self.testify(*change, false, evidence));
                continue;
            }
            assert!(found && !token.unanswered.is_empty(), "{}", evidence());
            if let [change] = token.unanswered[..] {
                self.testify(change, true, evidence);
            }
            let happened = |by: &&Change| self.verdicts.get(by).is_some_and(|verdict| verdict.0);
            assert!(token.unanswered.iter().filter(happened).count() <= 1, "a repeat got in");
        }
    }
}
