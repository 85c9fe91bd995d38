//! The destinations that a file lists.

use std::collections::{BTreeMap, HashSet};

use jms_core::{Destination, DestinationPolicy, Result};

use super::document::NAME;
use super::parameters::{policy_keys, policy_of};
use super::setting::{Setting, Table};

const DEAD_LETTER_QUEUE: &str = "dead-letter-queue";

pub(super) struct Destinations {
    by_name: BTreeMap<String, Destination>,
    /// Those with a policy, in the order in which they are matched.
    pub(super) rules: Vec<Rule>,
    /// What may be used, dead-letter queues included.
    exact: HashSet<Destination>,
    patterns: Vec<Destination>,
}

pub(super) struct Rule {
    pub(super) pattern: Destination,
    pub(super) settings: Vec<Setting>,
}

impl Destinations {
    pub(super) fn of(tables: &[Table]) -> Result<Self> {
        let named = tables.iter().map(|table| Ok((table.name.clone(), destination_of(table)?)));
        let by_name = named.collect::<Result<_>>()?;
        let mut all = Self { by_name, rules: vec![], exact: HashSet::new(), patterns: vec![] };
        let (keys, mut ruled) = (policy_keys()?, BTreeMap::new());
        for table in tables {
            let (pattern, settings) = (destination_of(table)?, all.policy_in(table, &keys)?);
            all.exact.extend(policy_of(DestinationPolicy::new(), &settings)?.dead_letter_queue);
            for usable in [pattern.dead_letter_queue(), pattern.clone()] {
                if is_pattern(&usable) {
                    all.patterns.push(usable);
                } else {
                    all.exact.insert(usable);
                }
            }
            if settings.is_empty() {
                continue;
            }
            if let Some(earlier) = ruled.insert(pattern.clone(), &table.name) {
                return Err(table.origin.refuses(format_args!(
                    "{pattern} has a policy already, under {earlier:?}; keep the keys in one table"
                )));
            }
            all.rules.push(Rule { pattern, settings });
        }
        all.rules.sort_by_key(|rule| is_pattern(&rule.pattern));
        Ok(all)
    }

    fn policy_in(&self, table: &Table, keys: &[String]) -> Result<Vec<Setting>> {
        let mut settings = Vec::new();
        for setting in table.settings.iter().filter(|setting| setting.key != NAME) {
            if !keys.contains(&setting.key) {
                let known = keys.iter().map(String::as_str).chain([NAME]);
                return Err(setting.origin.refuses_key("a destination", &setting.key, known));
            }
            if !(setting.origin.is_override() && setting.value.is_empty()) {
                settings.push(self.with_label_resolved(setting.clone()));
            }
        }
        Ok(settings)
    }

    /// A dead-letter queue can be given by the name that it is listed under.
    pub(super) fn with_label_resolved(&self, setting: Setting) -> Setting {
        match self.by_name.get(&setting.value).filter(|_| setting.key == DEAD_LETTER_QUEUE) {
            Some(queue) => Setting { value: queue.to_string(), ..setting },
            None => setting,
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    pub(super) fn resolve(&self, name: &str) -> Result<Destination> {
        self.by_name.get(name).cloned().map_or_else(|| name.parse(), Ok)
    }

    /// Whether this is listed, or takes the dead letters of something that is.
    pub(super) fn has(&self, destination: &Destination) -> bool {
        self.exact.contains(destination)
            || self.patterns.iter().any(|pattern| pattern.covers(destination))
    }
}

fn destination_of(table: &Table) -> Result<Destination> {
    let (parsed, origin) = match table.get(NAME) {
        Some(name) => (name.value.parse(), &name.origin),
        None => (Destination::queue(&table.name), &table.origin),
    };
    match parsed.map_err(|error| origin.refuses(error))? {
        temporary if temporary.is_temporary() => Err(origin
            .refuses("a temporary destination belongs to one connection; name a queue or a topic")),
        lasting => Ok(lasting),
    }
}

fn is_pattern(destination: &Destination) -> bool {
    destination.name().split('.').any(|level| matches!(level, "*" | ">"))
}
