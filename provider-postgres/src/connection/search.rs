//! Fetches that need more than a queue's first fresh messages: those with selectors, groups, retries,
//! a pace or a replay. The database offers a page of entries, the consumer chooses among them here,
//! and the database gives it those that have not changed meanwhile.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::join_all;
use jms_core::backend::{ConsumerId, DeadLetter, LastAttempts, Reply};
use jms_core::{Envelope, Result, Selector};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_postgres::Row;

use super::consumers::Terms;
use super::fetching::{MOST_MESSAGES, Standing, unreadable_reason};
use super::{Connection, replay};
use crate::database::{Columns, given, is_lost, is_outdated, unreadable};
use crate::process::{Process, Settings, decide};
use crate::request::Request;
use crate::stored::{Entry, Place, decode, decode_or_wrap, millis, selector_of, state};

/// Entries beyond the demand, in case a rival takes the first.
const SPARE: usize = 8;
/// The consumers that search at a time.
const MOST_SEARCHES: usize = 64;
const MOST_REMEMBERED_RETURNS: usize = 4096;

/// How far a consumer has got past the entries that are not for it.
#[derive(Default)]
pub(super) struct Progress {
    /// For each rank: no fresh entry below this id is for it.
    cursors: [i64; 10],
    /// The fresh entries above the cursors that are not, by rank and id. A cursor cannot pass the
    /// horizon, since an entry may yet commit there.
    passed: BTreeSet<(i16, i64)>,
    passed_returns: BTreeSet<i64>,
    /// The queue's holdups, if any entry was passed only because of those.
    holdups: Option<Option<String>>,
    /// How many entries it has passed since it last found one.
    drought: usize,
    /// How many entries rivals may take between its offer and its claim.
    crowd: usize,
    /// On a paced queue, the group that had the last turn.
    last_group: Option<i32>,
}

#[derive(Deserialize)]
struct Facts {
    #[serde(flatten)]
    standing: Standing,
    replay_to: Option<i64>,
    has_groups: bool,
    found: usize,
    /// The other consumers: the number of each, whether it is open, and its selector in hex.
    rivals: Vec<(i64, bool, Option<String>)>,
    holdups: Option<String>,
}

struct Search {
    terms: Arc<Terms>,
    progress: Progress,
    demand: usize,
    last_attempts: LastAttempts,
    limit: Option<u32>,
    is_paced: bool,
    /// What it has chosen, each with its group and the sum of its bucket's other owners.
    chosen: Vec<(Entry, Option<i32>, i64)>,
    doomed: Vec<(Entry, String)>,
    standing: Standing,
    next: Next,
}

/// What follows if nothing is chosen.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    Wait,
    SearchOn,
    Feed,
    /// A last attempt is next, and the fetch may not have that.
    GiveUp,
}

struct Rival {
    number: i64,
    is_open: bool,
    selector: Option<Selector>,
}

fn selects(selector: Option<&Selector>, envelope: &Envelope) -> bool {
    selector.is_none_or(|selector| selector.matches(envelope))
}

impl Search {
    async fn run(mut self, process: &Process, keeps_order: bool) -> Result<Self> {
        let (terms, progress) = (self.terms.clone(), &self.progress);
        let (horizon, floor) = (process.hub.horizon.load(Relaxed), process.hub.floor(terms.queue));
        let cursors: Vec<_> = progress.cursors.iter().map(|cursor| floor.max(*cursor)).collect();
        let passed: Vec<_> = progress
            .passed
            .iter()
            .map(|(_, id)| id)
            .chain(&progress.passed_returns)
            .copied()
            .collect();
        let page = MOST_MESSAGES.min(self.demand + SPARE + progress.drought + progress.crowd);
        let last_group = self.is_paced.then(|| progress.last_group.unwrap_or(-1));
        let limit = page as i32;
        let parameters = given![
            terms.queue,
            terms.home,
            terms.number,
            keeps_order,
            cursors,
            passed,
            limit,
            last_group
        ];
        let statement =
            "SELECT about::text AS facts, * FROM jms.offer($1, $2, $3, $4, $5, $6, $7, $8)";
        let rows = process.database.query(statement, parameters).await?;
        let facts = rows.first().ok_or_else(|| unreadable("an offer is empty"))?.read("facts")?;
        let facts: Facts = serde_json::from_str(facts).map_err(unreadable)?;
        let has_selectors = terms.selector.is_some()
            || facts.rivals.iter().any(|(.., selector)| selector.is_some());
        decide(has_selectors, move || self.choose(facts, &rows[1..], page, horizon).map(|()| self))
            .await
    }

    fn choose(&mut self, facts: Facts, rows: &[Row], page: usize, horizon: i64) -> Result<()> {
        self.standing = Standing {
            is_plain: facts.standing.is_plain && facts.replay_to.is_none(),
            ..facts.standing.clone()
        };
        if self.progress.holdups.as_ref().is_some_and(|earlier| *earlier != facts.holdups) {
            (self.progress, self.next) = (
                Progress { last_group: self.progress.last_group, ..Progress::default() },
                Next::SearchOn,
            );
            return Ok(());
        }
        let mut rivals = Vec::new();
        for (number, is_open, selector) in &facts.rivals {
            let text = selector.as_ref().map(hex::decode).transpose().map_err(unreadable)?;
            rivals.push(Rival {
                number: *number,
                is_open: *is_open,
                selector: selector_of(text.as_deref())?,
            });
        }
        let of_kind = |kind: i32| {
            rows.iter().filter(move |row| row.read::<i32>("kind").is_ok_and(|own| own == kind))
        };
        let holdup = self.first_holdup(of_kind(1), &rivals)?;
        let is_cut = facts.found >= page || facts.found > of_kind(2).count();
        self.next = match (is_cut, facts.replay_to) {
            (true, _) => Next::SearchOn,
            (false, Some(_)) if holdup.is_none() && !self.standing.is_paused => Next::Feed,
            (false, _) => Next::Wait,
        };
        // Where the search of each rank has to begin next time.
        let mut stops = [horizon + 1; 10];
        let mut end = None;
        for row in of_kind(2) {
            let (place, group) = (self.place_of(row)?, row.read::<Option<i32>>("grp")?);
            let is_held_up =
                group.is_none() && holdup.is_some_and(|holdup| holdup < (place.rank, place.id));
            end = Some((place.rank, place.id + 1)).filter(|_| is_cut);
            if is_held_up && !facts.has_groups {
                (self.next, end) = (Next::Wait, Some((place.rank, 0)));
                break;
            }
            let is_passed = match self.consider(row, place, &rivals, is_held_up)? {
                Verdict::NotSelected => true,
                Verdict::NotNow => {
                    self.progress.holdups = Some(facts.holdups.clone());
                    true
                }
                Verdict::Wanted => false,
            };
            self.progress.drought += usize::from(is_passed);
            match (is_passed, place.state, stops.get_mut(place.rank as usize)) {
                (true, state::FRESH, _) => self.progress.passed.extend([(place.rank, place.id)]),
                (true, ..) => self.progress.passed_returns.extend([place.id]),
                (false, state::FRESH, Some(stop)) => *stop = place.id.min(*stop),
                (false, ..) => {}
            }
        }
        if facts.replay_to.is_none() && !self.standing.is_paused {
            self.progress.advance(stops, end);
        }
        if self.is_paced && facts.has_groups {
            self.take_turns(of_kind(3), &rivals)?;
        }
        self.keep_last_attempts_apart();
        if self.next != Next::SearchOn || !self.chosen.is_empty() {
            self.progress.drought = 0;
            if self.progress.passed_returns.len() > MOST_REMEMBERED_RETURNS {
                self.progress.passed_returns.clear();
            }
        }
        Ok(())
    }

    fn place_of(&self, row: &Row) -> Result<Place> {
        let (queue, state, rank, id) =
            (self.terms.queue, row.read("state")?, row.read("rank")?, row.read("id")?);
        Ok(Place { queue, state, rank, id, holder: 0, deliveries: row.read("deliveries")? })
    }

    /// The first message that is backing off, and that only this consumer would take.
    fn first_holdup<'a>(
        &self,
        failed: impl Iterator<Item = &'a Row>,
        rivals: &[Rival],
    ) -> Result<Option<(i16, i64)>> {
        for row in failed {
            let envelope = decode_or_wrap(row.read("destination")?, row.read("message")?)?;
            let competes =
                |rival: &Rival| rival.is_open && selects(rival.selector.as_ref(), &envelope);
            if selects(self.terms.selector.as_ref(), &envelope) && !rivals.iter().any(competes) {
                return Ok(Some((row.read("rank")?, row.read("id")?)));
            }
        }
        Ok(None)
    }

    fn consider(
        &mut self,
        row: &Row,
        place: Place,
        rivals: &[Rival],
        is_held_up: bool,
    ) -> Result<Verdict> {
        let Some(line) = row.read::<Option<&str>>("message")?.filter(|_| !is_held_up) else {
            return Ok(Verdict::NotNow);
        };
        let destination = row.read("destination")?;
        let envelope = match decode(destination, line) {
            Ok(envelope) => envelope,
            Err(error) => {
                self.doomed.push((
                    Entry::at(place, decode_or_wrap(destination, line)?, row)?,
                    unreadable_reason(&error),
                ));
                return Ok(Verdict::Wanted);
            }
        };
        if !selects(self.terms.selector.as_ref(), &envelope) {
            return Ok(Verdict::NotSelected);
        }
        let (own, owners) =
            (self.terms.number, row.read::<Option<Vec<i64>>>("owners")?.unwrap_or_default());
        let mut earlier = owners.iter().take_while(|owner| **owner != own);
        if earlier.any(|owner| {
            rivals
                .iter()
                .any(|one| one.number == *owner && selects(one.selector.as_ref(), &envelope))
        }) {
            return Ok(Verdict::NotNow);
        }
        let entry = Entry::at(place, envelope, row)?;
        if self.limit.is_some_and(|limit| entry.failures >= limit) {
            self.doomed.push((entry, DeadLetter::AT_THE_LIMIT.into()));
        } else {
            self.chosen.push((
                entry,
                row.read("grp")?,
                owners.iter().filter(|owner| **owner != own).sum(),
            ));
        }
        Ok(Verdict::Wanted)
    }

    /// Prefers the heads of the groups after the one that was served last. When those have run out,
    /// a message with no group has its turn, and then they begin again.
    fn take_turns<'a>(
        &mut self,
        heads: impl Iterator<Item = &'a Row>,
        rivals: &[Rival],
    ) -> Result<()> {
        let Some((first, group)) =
            self.chosen.first().map(|(entry, group, _)| (entry.place.rank, *group))
        else {
            return Ok(());
        };
        let (in_order, doomed) = (std::mem::take(&mut self.chosen), self.doomed.len());
        let mut heads: Vec<_> =
            heads.map(|row| Ok((row.read::<i32>("grp")?, row))).collect::<Result<_>>()?;
        heads.sort_unstable_by_key(|(group, _)| *group);
        for (_, row) in &heads {
            let place = self.place_of(row)?;
            if place.rank == first {
                self.consider(row, place, rivals, false)?;
            }
        }
        self.doomed.truncate(doomed);
        if !self.chosen.is_empty() {
            return Ok(());
        }
        let had_turn =
            std::mem::replace(&mut self.progress.last_group, heads.last().map(|(group, _)| *group));
        if !heads.is_empty() || (had_turn.is_some() && group.is_some()) {
            self.next = Next::SearchOn;
        } else {
            self.chosen = in_order;
        }
        Ok(())
    }

    fn keep_last_attempts_apart(&mut self) {
        let is_last = |(entry, ..): &(Entry, _, _)| {
            self.limit.is_some_and(|limit| entry.failures + 1 >= limit)
        };
        match (self.last_attempts, self.chosen.iter().position(is_last)) {
            (LastAttempts::Mixed, _) | (_, None) => {}
            (LastAttempts::Alone, Some(0)) => self.chosen.truncate(1),
            (_, Some(at)) => {
                self.chosen.truncate(at);
                self.next = Next::GiveUp;
            }
        }
    }

    fn take_step(&self, settings: &Settings) -> Value {
        let (terms, policy) = (&self.terms, settings.policy(&self.terms.destination));
        let entries = self.chosen.iter().map(|(Entry { place, .. }, group, rivals)| {
            json!({
                "state": place.state, "rank": place.rank, "id": place.id, "deliveries": place.deliveries,
                "grp": group, "rivals": rivals,
            })
        });
        let mut step = json!({
            "do": "take", "queue": terms.queue, "home": terms.home, "holder": terms.number,
            "most": self.demand, "entries": entries.collect::<Vec<_>>(),
            "spacing": policy.rate.map(|rate| millis(rate.spacing().as_nanos().div_ceil(1000))),
            "is_counted": self.is_paced || self.chosen.iter().any(|(_, group, _)| group.is_some()),
        });
        if let Some(most) = policy.max_in_flight {
            step["max_in_flight"] = most.into();
        }
        step
    }
}

enum Verdict {
    Wanted,
    NotSelected,
    /// It is another's, or waits for a retry.
    NotNow,
}

impl Progress {
    /// `end` is the rank and the id from which on the entries have not been seen.
    fn advance(&mut self, stops: [i64; 10], end: Option<(i16, i64)>) {
        for ((rank, cursor), stop) in (0..).zip(&mut self.cursors).zip(stops) {
            let seen_up_to = match end {
                Some((last, _)) if rank > last => 0,
                Some((last, id)) if rank == last => id,
                _ => i64::MAX,
            };
            *cursor = stop.min(seen_up_to).max(*cursor);
        }
        self.passed.retain(|(rank, id)| {
            self.cursors.get(*rank as usize).is_some_and(|cursor| id >= cursor)
        });
    }
}

impl Connection {
    fn begin_search(&mut self, id: ConsumerId, settings: &Settings) -> Option<(Search, bool)> {
        self.fetching.due.remove(&id);
        let consumer = self.consumers.get_mut(&id)?;
        let (fetch, terms) = (&consumer.waiter.as_ref()?.fetch, consumer.terms.clone());
        let retries = terms.retries(settings);
        let search = Search {
            progress: std::mem::take(&mut consumer.progress),
            demand: MOST_MESSAGES.min(fetch.demand as usize),
            last_attempts: fetch.last_attempts,
            limit: retries.max_deliveries,
            is_paced: settings.policy(&terms.destination).is_paced(),
            chosen: Vec::new(),
            doomed: Vec::new(),
            standing: Standing::default(),
            next: Next::Wait,
            terms,
        };
        Some((search, retries.keep_order))
    }

    /// Does one round of the due fetches. An error ends the connection.
    pub(super) async fn search(&mut self) -> Result<()> {
        let (process, settings) = (self.process.clone(), self.process.settings());
        let due = self.fetching.due.iter().filter_map(|id| self.consumers.get(id));
        let mut due: Vec<_> = due.filter(|one| self.needs_search(one, &settings)).collect();
        due.sort_by_key(|consumer| consumer.last_served);
        let mut due: Vec<_> = due.into_iter().map(|consumer| consumer.terms.id).collect();
        due.truncate(if self.jobs.is_empty() { MOST_SEARCHES } else { 0 });
        if !due.is_empty()
            && let Err(error) = self.search_for(&due, &process, &settings).await
        {
            match error {
                error if is_lost(&error) => return Err(error),
                error if is_outdated(&error) => self.fetching.due.extend(due),
                error => due.into_iter().for_each(|id| self.reply_to_fetch(id, Err(error.clone()))),
            }
        }
        self.fetching.pass_calls_on();
        Ok(())
    }

    async fn search_for(
        &mut self,
        due: &[ConsumerId],
        process: &Process,
        settings: &Settings,
    ) -> Result<()> {
        let searches: Vec<_> =
            due.iter().filter_map(|id| self.begin_search(*id, settings)).collect();
        let searches = join_all(
            searches.into_iter().map(|(search, keeps_order)| search.run(process, keeps_order)),
        )
        .await;
        let mut searches = searches.into_iter().collect::<Result<Vec<_>>>()?;
        // Queues are locked in one order everywhere.
        searches.sort_by_key(|search| search.terms.queue);
        let (mut request, mut doomed, mut steps) =
            (Request::default(), BTreeSet::new(), Vec::new());
        for search in &searches {
            for (entry, reason) in search
                .doomed
                .iter()
                .filter(|(entry, _)| doomed.insert((entry.place.queue, entry.place.id)))
            {
                request.remove(&[entry.place]);
                self.add_dead_letter(
                    &mut request,
                    &search.terms,
                    &entry.envelope,
                    DeadLetter::new(reason, entry.failures),
                    settings,
                )?;
            }
            steps.push(
                (!search.chosen.is_empty()).then(|| request.add(search.take_step(settings)) as i32),
            );
        }
        let rows = if request.is_empty() {
            Vec::new()
        } else {
            process.exchange(&request, settings).await?
        };
        let mut hungry = BTreeSet::new();
        for (search, step) in searches.into_iter().zip(steps) {
            hungry.extend(
                (search.next == Next::Feed && search.chosen.is_empty())
                    .then_some(search.terms.queue),
            );
            let own = rows.iter().filter(|row| row.read::<i32>("step").ok() == step);
            // The messages are held by now, so a failure must not leave the connection running.
            self.conclude_search(search, own, settings)
                .inspect_err(|error| process.end(error.clone()))?;
        }
        for queue in hungry {
            let request = replay::feed(process, queue).await?;
            process.exchange(&request, settings).await?;
        }
        Ok(())
    }

    fn conclude_search<'a>(
        &mut self,
        search: Search,
        rows: impl Iterator<Item = &'a Row>,
        settings: &Settings,
    ) -> Result<()> {
        let Search { terms, mut progress, chosen, doomed, mut standing, next, .. } = search;
        let (mut taken, mut throttle, has_chosen) = (BTreeSet::new(), None, !chosen.is_empty());
        for row in rows {
            match row.read::<Option<i64>>("id")? {
                Some(id) => drop(taken.insert(id)),
                None => throttle = Some(row.read::<Option<i64>>("number")?.map(i64::unsigned_abs)),
            }
        }
        let lost = chosen.iter().take_while(|(entry, ..)| !taken.contains(&entry.place.id)).count();
        progress.crowd = if throttle.is_some() { 0 } else { 2 * lost };
        let mut entries = Vec::new();
        for (mut entry, group, _) in
            chosen.into_iter().filter(|(entry, ..)| taken.contains(&entry.place.id))
        {
            let deliveries = entry.place.deliveries.saturating_add(1);
            entry.place =
                Place { state: state::HELD, holder: terms.number, deliveries, ..entry.place };
            progress.last_group = group;
            entries.push(entry);
        }
        // Returned messages that a claim has passed over would send it straight back here.
        let needs_search = !standing.is_plain || (standing.has_returns && entries.is_empty());
        self.queues.entry(terms.queue).and_modify(|queue| queue.needs_search = needs_search);
        self.consumers.entry(terms.id).and_modify(|consumer| consumer.progress = progress);
        match (throttle, next) {
            _ if !entries.is_empty() => self.hand_over(terms.id, entries, settings),
            (Some(not_before), _) => {
                (standing.has_backoff, standing.next_due) = (true, not_before);
                self.find_nothing(terms.id, &standing);
            }
            _ if has_chosen || !doomed.is_empty() => drop(self.fetching.due.insert(terms.id)),
            (_, Next::GiveUp) => {
                self.reply_to_fetch(terms.id, Ok(Reply::Fetched(Vec::new().into())))
            }
            (_, Next::SearchOn | Next::Feed) => self.end_wait(terms.id),
            (_, Next::Wait) => self.find_nothing(terms.id, &standing),
        }
        Ok(())
    }
}
