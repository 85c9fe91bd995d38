//! A factory's table, turned into a URL that its provider has checked.

use std::path::Path;

use jms_core::backend::ProviderUrl;
use jms_core::internal::Passwords;
use jms_core::{Destination, DestinationPolicy, Error, ErrorKind, Policies, Result};
use percent_encoding::percent_decode_str;

use super::destinations::Destinations;
use super::document::URL;
use super::invalid;
use super::parameters::{self, escaped, escaped_path, pair, policy_keys, policy_of, reworded};
use super::setting::{Origin, Setting, Table, nearest};
use crate::Registry;

const APPLY_POLICIES: &str = "apply-policies";

pub(super) struct Factory {
    pub(super) name: String,
    pub(super) url: String,
    /// That of the URL.
    origin: Origin,
    parameters: Vec<Setting>,
    /// What the parameters make of destinations that have no policy of their own.
    fallback: DestinationPolicy,
    applies_policies: bool,
    /// The first key of a policy that is applied.
    first_policy: Option<Setting>,
    /// The parameters that the provider takes, if it is compiled in and has said.
    known: Option<Vec<String>>,
}

impl Factory {
    pub(super) async fn added(
        name: String,
        url: String,
        destinations: &Destinations,
        registry: &Registry,
    ) -> Result<Self> {
        let origin = Origin::Override(name.clone());
        let settings = vec![Setting { key: URL.to_owned(), value: url, origin: origin.clone() }];
        Self::of(&Table::new(name, origin, settings), None, destinations, registry).await
    }

    /// Relative paths start at `base`, if there is one.
    pub(super) async fn of(
        table: &Table,
        base: Option<&Path>,
        destinations: &Destinations,
        registry: &Registry,
    ) -> Result<Self> {
        let url = table.get(URL).ok_or_else(|| without_url(table))?;
        let passwords = Passwords::of([&url.value]);
        let checked = Self::checked(table, url, base, destinations, registry).await;
        checked.map_err(|error| invalid(passwords.hide(&error.to_string())))
    }

    async fn checked(
        table: &Table,
        url: &Setting,
        base: Option<&Path>,
        destinations: &Destinations,
        registry: &Registry,
    ) -> Result<Self> {
        let parsed: ProviderUrl = url.value.parse().map_err(|error| url.origin.refuses(error))?;
        let (removed, kept): (Vec<_>, Vec<_>) = parameters_of(table, url)?
            .into_iter()
            .map(|setting| destinations.with_label_resolved(setting))
            .partition(|setting| setting.origin.is_override() && setting.value.is_empty());
        kept.iter().try_for_each(check_id)?;
        let applies_policies = table.get(APPLY_POLICIES).map_or(Ok(true), Setting::switch)?;
        let first_rule = destinations.rules.first().filter(|_| applies_policies);
        let mut factory = Self {
            name: table.name.clone(),
            url: whole_url(&parsed, &kept, base),
            origin: url.origin.clone(),
            fallback: policy_of(DestinationPolicy::new(), &kept)?,
            parameters: kept,
            applies_policies,
            first_policy: first_rule.and_then(|rule| rule.settings.first().cloned()),
            known: None,
        };
        // Programs with other features may share the file, so this fails only when it is opened.
        if let Ok(provider) = registry.provider_of(&parsed) {
            let checked = parameters::check(provider, &factory.url).await;
            factory.known = checked.map_err(|error| factory.explain(error))?;
        }
        let is_unknown =
            |one: &&Setting| factory.known.as_ref().is_some_and(|k| !k.contains(&one.key));
        let removes_nothing = |one: &&Setting| table.replaced.iter().all(|old| old.key != one.key);
        let mut given = factory.parameters.iter().chain(removed.iter().filter(removes_nothing));
        if let Some(unknown) = given.find(is_unknown) {
            let known = factory.known.iter().flatten().map(String::as_str);
            let owner = format!("a {}: factory", parsed.scheme());
            let known = known.chain([URL, APPLY_POLICIES]);
            return Err(unknown.origin.refuses_key(owner, &unknown.key, known));
        }
        Ok(factory)
    }

    pub(super) fn dead_letter_queue(&self) -> Option<Destination> {
        self.fallback.dead_letter_queue.clone()
    }

    /// Each destination's keys, over the factory's own.
    pub(super) fn policies(&self, destinations: &Destinations) -> Result<Policies> {
        let (mut policies, keys) = (Policies::new(), policy_keys()?);
        // A provider that takes some of a policy's keys in its URL honours just those.
        let honoured = self.known.as_ref().filter(|known| keys.iter().any(|k| known.contains(k)));
        for rule in destinations.rules.iter().filter(|_| self.applies_policies) {
            let is_ignored = |one: &&Setting| honoured.is_some_and(|keys| !keys.contains(&one.key));
            if let Some(ignored) = rule.settings.iter().find(is_ignored) {
                return Err(self.cannot_honour(ignored, "its provider has no such setting"));
            }
            let mut inherited = self.fallback.clone();
            if rule.pattern.is_queue() {
                (inherited.retain, inherited.retain_bytes, inherited.last_value_key) =
                    (None, None, None);
            }
            let policy = policy_of(inherited, &rule.settings)?;
            policies = policies.with(&rule.pattern.to_string(), policy).map_err(|error| {
                rule.settings.first().map_or(error.clone(), |first| reworded(&first.origin, &error))
            })?;
        }
        Ok(policies)
    }

    fn cannot_honour(&self, policy: &Setting, why: &str) -> Error {
        policy.origin.refuses(format_args!(
            "the factory {:?} cannot honour {}: {why}. Remove the key, or use a factory that has \
             {APPLY_POLICIES} = false",
            self.name, policy.key
        ))
    }

    /// Adds to a provider's complaint the place of the key that it mentions first.
    pub(super) fn explain(&self, error: Error) -> Error {
        if !matches!(error.kind(), ErrorKind::InvalidConfiguration | ErrorKind::Unsupported) {
            return error;
        }
        let text = error.to_string();
        let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '-');
        if let Some(policy) = &self.first_policy
            && words.clone().any(|word| matches!(word, "policy" | "policies"))
        {
            return self.cannot_honour(policy, &text);
        }
        let mentioned = words.find_map(|word| self.parameters.iter().find(|one| one.key == word));
        reworded(mentioned.map_or(&self.origin, |setting| &setting.origin), &error)
    }
}

/// A provider checks these only as it connects, when the line is no longer known.
fn check_id(Setting { key, value, origin }: &Setting) -> Result<()> {
    let is_malformed =
        value.is_empty() || value.trim() != value || value.contains(char::is_control);
    if is_malformed && ["client-id", "app-id", "user-id"].contains(&key.as_str()) {
        return Err(origin.refuses(format_args!(
            "{key} is empty, or has a control character or a blank at one end; give another"
        )));
    }
    Ok(())
}

fn without_url(table: &Table) -> Error {
    let keys = table.settings.iter().map(|setting| setting.key.as_str());
    match nearest(URL, keys).and_then(|key| table.get(key)) {
        Some(misspelt) => misspelt.origin.refuses_key("a factory", &misspelt.key, [URL]),
        None => table.origin.refuses(format_args!("the factory {:?} needs a url", table.name)),
    }
}

/// Those in the URL and those beside it. Where both have a key, an override wins.
fn parameters_of(table: &Table, url: &Setting) -> Result<Vec<Setting>> {
    let query = url.value.split_once('?').map_or("", |(_, query)| query);
    let in_url = query.split('&').filter_map(|pair| pair.split_once('=')).map(|(key, value)| {
        let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
        Setting { key: key.to_owned(), value, origin: url.origin.clone() }
    });
    let mut parameters: Vec<_> = in_url.collect();
    if let Some(own) = parameters.iter().find(|one| [URL, APPLY_POLICIES].contains(&&*one.key)) {
        let problem = format!("{} is not a URL's parameter; make it a key of the factory", own.key);
        return Err(url.origin.refuses(problem));
    }
    for setting in table.settings.iter().filter(|one| ![URL, APPLY_POLICIES].contains(&&*one.key)) {
        match parameters.iter_mut().find(|earlier| earlier.key == setting.key) {
            None => parameters.push(setting.clone()),
            Some(earlier) if setting.origin.is_override() => *earlier = setting.clone(),
            Some(_) if url.origin.is_override() => {}
            Some(_) => {
                let problem = format!("{} is in the url too; keep one", setting.key);
                return Err(setting.origin.refuses(problem));
            }
        }
    }
    Ok(parameters)
}

fn whole_url(url: &ProviderUrl, parameters: &[Setting], base: Option<&Path>) -> String {
    let location = match base.filter(|_| url.scheme() == "file" && is_relative(url.location())) {
        Some(base) => escaped_path(&base.join("")) + url.location(),
        None => url.location().to_owned(),
    };
    let pairs = parameters.iter().map(|Setting { key, value, .. }| {
        let names_a_path = key == "dir" || key.ends_with("-dir") || key.ends_with("-file");
        match base.filter(|_| names_a_path && is_relative(value)) {
            Some(base) => {
                format!("{}={}", escaped(key.as_bytes()), escaped_path(&base.join(value)))
            }
            None => pair(key, value),
        }
    });
    let query = pairs.collect::<Vec<_>>().join("&");
    format!("{}:{location}{}{query}", url.scheme(), if query.is_empty() { "" } else { "?" })
}

/// An empty path and `~` are left for the provider to refuse.
fn is_relative(path: &str) -> bool {
    !(path.is_empty() || Path::new(path).has_root() || Path::new(path).starts_with("~"))
}
