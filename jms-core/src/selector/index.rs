//! Finds which of many selectors a message satisfies, without evaluating them all.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::expression::Expression;
use super::field::{Field, Fields, Header, Operand};
use super::index_terms::{Key, Scalar, Term};
use super::{Budget, Findings, Selector};
use crate::Envelope;

/// A set of members, such as a topic's subscriptions, each with a selector or none.
///
/// A selector that requires `name = literal`, `name IN (...)` or an OR of those on one name is
/// found by a hash look-up. Any other is evaluated for every message.
///
/// ```
/// use jms_core::backend::SelectorIndex;
/// use jms_core::{Destination, Envelope, Headers, Message, MessageId};
///
/// let mut index = SelectorIndex::default();
/// index.insert("audit", None);
/// index.insert("europe", Some(&"region = 'eu'".parse()?));
/// index.insert("america", Some(&"region = 'us'".parse()?));
///
/// let headers = Headers::new(MessageId::from_parts([0; 16], 1), Destination::topic("sales")?, 0);
/// let sale = Envelope::new(headers, Message::empty().with_property("region", "eu")?);
/// let mut selected = Vec::new();
/// index.for_each_match(&sale, |member| selected.push(member));
/// assert_eq!(selected, ["audit", "europe"]);
/// # Ok::<(), jms_core::Error>(())
/// ```
pub struct SelectorIndex<T> {
    unfiltered: Vec<T>,
    unindexed: Vec<(T, Selector)>,
    headers: BTreeMap<Header, Table<T>>,
    properties: BTreeMap<Box<str>, Table<T>>,
    places: FxHashMap<T, Place>,
}

/// Where a member is held, so that removing it needs no search.
enum Place {
    Unfiltered(usize),
    Unindexed(usize),
    /// Each key, with the member's position in that key's bucket.
    Indexed(Field, Vec<(Key, usize)>),
}

/// The members filed under one field, by its value. Clients choose the keys, so these maps keep
/// the randomly seeded hash; they are never iterated.
struct Table<T> {
    scalars: HashMap<Scalar, Bucket<T>>,
    strings: HashMap<Arc<str>, Bucket<T>>,
}

/// Most keys have one member, which is then found without another cache miss.
type Bucket<T> = SmallVec<[Candidate<T>; 1]>;

struct Candidate<T> {
    member: T,
    /// `None` if having the key is enough.
    still_to_check: Option<Selector>,
    /// Which of the keys in the member's place leads here.
    key_number: usize,
}

impl<T: Copy + Eq + Hash> SelectorIndex<T> {
    /// Adds a member, or replaces its selector. With none, it matches every message.
    pub fn insert(&mut self, member: T, selector: Option<&Selector>) {
        self.remove(member);
        let condition = selector.and_then(|selector| selector.0.condition.as_ref());
        let place = match selector.zip(condition) {
            Some((selector, condition)) => self.place_filtered(member, selector, condition),
            None => {
                self.unfiltered.push(member);
                Place::Unfiltered(self.unfiltered.len() - 1)
            }
        };
        self.places.insert(member, place);
    }

    /// Removes a member, if it is there.
    pub fn remove(&mut self, member: T) {
        match self.places.remove(&member) {
            None => {}
            Some(Place::Unfiltered(position)) => {
                self.unfiltered.swap_remove(position);
                if let Some(moved) = self.unfiltered.get(position) {
                    self.places.insert(*moved, Place::Unfiltered(position));
                }
            }
            Some(Place::Unindexed(position)) => {
                self.unindexed.swap_remove(position);
                if let Some((moved, _)) = self.unindexed.get(position) {
                    self.places.insert(*moved, Place::Unindexed(position));
                }
            }
            Some(Place::Indexed(Field::Header(header), keys)) => {
                unfile(&mut self.headers, &header, &keys, &mut self.places);
            }
            Some(Place::Indexed(Field::Property(name), keys)) => {
                unfile(&mut self.properties, &name, &keys, &mut self.places);
            }
        }
    }

    /// Whether there are no members.
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// Visits each member that selects the message, once, without allocating.
    ///
    /// The order depends only on the inserts and removals so far.
    pub fn for_each_match(&self, envelope: &Envelope, visit: impl FnMut(T)) {
        self.visit_selected(envelope, |selector, fields| selector.selects(fields, None), visit);
    }

    /// As [`for_each_match`](Self::for_each_match), but says `false` if the budget ran out and some
    /// may be missing. Calling again with the same message and `findings` gets further.
    #[doc(hidden)]
    #[must_use]
    pub fn for_each_match_within(
        &self,
        envelope: &Envelope,
        budget: &mut Budget,
        findings: &mut Findings,
        visit: impl FnMut(T),
    ) -> bool {
        let mut is_complete = true;
        let selects = |selector: &Selector, fields: &Fields<'_>| {
            let verdict = is_complete.then(|| selector.selects_within(fields, budget, findings));
            is_complete = verdict.flatten().is_some();
            verdict == Some(Some(true))
        };
        self.visit_selected(envelope, selects, visit);
        is_complete
    }

    #[inline]
    fn visit_selected(
        &self,
        envelope: &Envelope,
        selects: impl FnMut(&Selector, &Fields<'_>) -> bool,
        mut visit: impl FnMut(T),
    ) {
        self.unfiltered.iter().copied().for_each(&mut visit);
        if self.unfiltered.len() < self.places.len() {
            self.visit_filtered(envelope, selects, visit);
        }
    }

    fn visit_filtered(
        &self,
        envelope: &Envelope,
        mut selects: impl FnMut(&Selector, &Fields<'_>) -> bool,
        mut visit: impl FnMut(T),
    ) {
        let fields = Fields::of(envelope);
        for (member, selector) in &self.unindexed {
            if selects(selector, &fields) {
                visit(*member);
            }
        }
        // A member is filed under one field and a value has one key, so none comes up twice.
        let mut look_up = |table: &Table<T>, value: Operand<'_>| {
            for candidate in table.candidates_for(value) {
                if candidate.still_to_check.as_ref().is_none_or(|full| selects(full, &fields)) {
                    visit(candidate.member);
                }
            }
        };
        for (header, table) in &self.headers {
            look_up(table, fields.header(*header));
        }
        // Walk whichever has fewer names. Both are sorted, so the order is the same.
        let properties = envelope.message().properties();
        if self.properties.len() <= properties.len() {
            for (name, table) in &self.properties {
                look_up(table, fields.property(name));
            }
        } else {
            for (name, value) in properties {
                if let Some(table) = self.properties.get(name) {
                    look_up(table, value.into());
                }
            }
        }
    }

    fn place_filtered(&mut self, member: T, selector: &Selector, condition: &Expression) -> Place {
        if let Some(whole) = Term::of(condition) {
            return self.file(member, whole, None);
        }
        let mut terms = Vec::new();
        Term::collect_required(condition, &mut terms);
        // In `kind = 'order' AND customer = 7`, the term that fewer members share rules out more.
        match terms.into_iter().min_by_key(|term| self.crowding(term)) {
            Some(term) => self.file(member, term, Some(selector)),
            None => {
                self.unindexed.push((member, selector.clone()));
                Place::Unindexed(self.unindexed.len() - 1)
            }
        }
    }

    /// How many members the fullest of the term's buckets holds.
    fn crowding(&self, term: &Term<'_>) -> usize {
        let table = match term.field {
            Field::Header(header) => self.headers.get(header),
            Field::Property(name) => self.properties.get(name),
        };
        table.and_then(|table| term.keys.iter().map(|key| table.count(key)).max()).unwrap_or(0)
    }

    fn file(&mut self, member: T, term: Term<'_>, still_to_check: Option<&Selector>) -> Place {
        let table = match term.field {
            Field::Header(header) => self.headers.entry(*header).or_default(),
            Field::Property(name) => self.properties.entry(name.clone()).or_default(),
        };
        let keys = term.keys.into_iter().enumerate().map(|(key_number, key)| {
            let bucket = table.bucket(&key);
            bucket.push(Candidate { member, still_to_check: still_to_check.cloned(), key_number });
            (key, bucket.len() - 1)
        });
        Place::Indexed(term.field.clone(), keys.collect())
    }
}

fn unfile<Name: Ord, T: Eq + Hash>(
    tables: &mut BTreeMap<Name, Table<T>>,
    name: &Name,
    keys: &[(Key, usize)],
    places: &mut FxHashMap<T, Place>,
) {
    let Some(table) = tables.get_mut(name) else { return };
    for (key, position) in keys {
        let bucket = table.bucket(key);
        bucket.swap_remove(*position);
        if let Some(moved) = bucket.get(*position)
            && let Some(Place::Indexed(_, moved_keys)) = places.get_mut(&moved.member)
        {
            moved_keys[moved.key_number].1 = *position;
        }
        if bucket.is_empty() {
            table.drop_bucket(key);
        }
    }
    if table.scalars.is_empty() && table.strings.is_empty() {
        tables.remove(name);
    }
}

impl<T> Table<T> {
    fn candidates_for(&self, value: Operand<'_>) -> &[Candidate<T>] {
        let bucket = match value {
            Operand::Null => None,
            Operand::Boolean(value) => self.scalars.get(&Scalar::Boolean(value)),
            Operand::Number(number) => self.scalars.get(&Scalar::of(number)),
            Operand::String(text) => self.strings.get(text),
        };
        bucket.map_or(&[], Bucket::as_slice)
    }

    fn count(&self, key: &Key) -> usize {
        let bucket = match key {
            Key::Scalar(scalar) => self.scalars.get(scalar),
            Key::String(text) => self.strings.get(text),
        };
        bucket.map_or(0, Bucket::len)
    }

    fn bucket(&mut self, key: &Key) -> &mut Bucket<T> {
        match key {
            Key::Scalar(scalar) => self.scalars.entry(*scalar).or_default(),
            Key::String(text) => self.strings.entry(text.clone()).or_default(),
        }
    }

    fn drop_bucket(&mut self, key: &Key) {
        match key {
            Key::Scalar(scalar) => self.scalars.remove(scalar),
            Key::String(text) => self.strings.remove(text),
        };
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { scalars: HashMap::new(), strings: HashMap::new() }
    }
}

impl<T> Default for SelectorIndex<T> {
    fn default() -> Self {
        Self {
            unfiltered: Vec::new(),
            unindexed: Vec::new(),
            headers: BTreeMap::new(),
            properties: BTreeMap::new(),
            places: FxHashMap::default(),
        }
    }
}

impl<T> fmt::Debug for SelectorIndex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SelectorIndex")
            .field("members", &self.places.len())
            .field("unfiltered", &self.unfiltered.len())
            .field("unindexed", &self.unindexed.len())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index_of(selector: impl Fn(u32) -> String) -> SelectorIndex<u32> {
        let mut index = SelectorIndex::default();
        for member in 0..1000 {
            index.insert(member, Some(&selector(member).parse().unwrap()));
        }
        index
    }

    fn fullest_bucket(index: &SelectorIndex<u32>) -> usize {
        let tables = index.headers.values().chain(index.properties.values());
        let buckets = tables.flat_map(|table| table.scalars.values().chain(table.strings.values()));
        buckets.map(Bucket::len).max().unwrap()
    }

    #[test]
    fn distinct_selectors_get_buckets_of_their_own() {
        let shapes: [fn(u32) -> String; 7] = [
            |n| format!("k = {n}"),
            |n| format!("-{n}.5 = k"),
            |n| format!("k{n}"),
            |n| format!("JMSCorrelationID IN ('a{n}', 'b{n}')"),
            |n| format!("k = {n} OR (k = '{n}' OR k IN ('x{n}'))"),
            |n| format!("kind = 'order' AND customer = {n}"),
            |n| format!("total > 5 AND (a LIKE 'x%' AND (k = {n} OR k = {n}.5))"),
        ];
        for shape in shapes {
            let index = index_of(shape);
            assert_eq!((index.unindexed.len(), fullest_bucket(&index)), (0, 1), "{}", shape(1));
        }
    }

    #[test]
    fn longs_that_round_to_one_float_keep_their_own_buckets() {
        let index = index_of(|n| format!("k = {}", i64::MAX - i64::from(n)));
        let found = index.properties["k"].candidates_for(Operand::from(&i64::MAX.into()));
        assert_eq!(found.len(), 1);
    }

    #[test]
    fn removal_leaves_nothing_behind() {
        let mut index =
            index_of(|n| format!("k{} IN ('a', '{n}') AND JMSType = '{}'", n % 7, n % 90));
        (0..1000).for_each(|member| index.remove(member));
        assert!(index.is_empty() && index.headers.is_empty() && index.properties.is_empty());
    }
}
