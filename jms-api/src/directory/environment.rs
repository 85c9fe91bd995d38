//! Overrides, such as `JMS__FACTORIES__MAIN__URL` and `JMS__STRICT`.

use std::ffi::OsString;

use jms_core::Result;

use super::document::{DEFAULT_FACTORY, DESTINATIONS, Document, FACTORIES, STRICT, TOP_KEYS};
use super::setting::{Origin, Setting, Table, instead_of};

const PREFIX: &str = "JMS__";
const SEPARATOR: &str = "__";
const FORMS: &str = "write JMS__FACTORIES__NAME__KEY, JMS__DESTINATIONS__NAME__KEY, JMS__STRICT or \
                     JMS__DEFAULT_FACTORY";

pub(super) fn apply(mut variables: Vec<(OsString, OsString)>, to: &mut Document) -> Result<()> {
    variables.sort();
    for (name, value) in variables {
        let name = name.to_string_lossy();
        let origin = Origin::Override(format!("the environment variable {name}"));
        let name = name.to_uppercase();
        let Some(path) = name.strip_prefix(PREFIX) else {
            if lacks_an_underscore(&name) {
                return Err(origin.refuses(format_args!("it overrides nothing; {FORMS}")));
            }
            continue;
        };
        let value = value.into_string().map_err(|_| origin.refuses("its value is not UTF-8"))?;
        let (table, key) = locate(path, to, &origin)?;
        table.set(Setting { key, value, origin });
    }
    Ok(())
}

/// Other names that begin with `JMS_` belong to other programs.
fn lacks_an_underscore(name: &str) -> bool {
    let Some(rest) = name.strip_prefix("JMS_") else { return false };
    [STRICT, DEFAULT_FACTORY].iter().any(|key| rest == spelling(key))
        || [FACTORIES, DESTINATIONS].iter().any(|key| rest.starts_with(&(spelling(key) + "_")))
}

/// A key or a name, as a variable has it.
fn spelling(name: &str) -> String {
    name.to_uppercase().replace(|c: char| !c.is_alphanumeric(), "_")
}

fn key_of(spelt: &str) -> String {
    spelt.to_lowercase().replace('_', "-")
}

fn locate<'a>(
    path: &str,
    document: &'a mut Document,
    origin: &Origin,
) -> Result<(&'a mut Table, String)> {
    let misshapen = || origin.refuses(format_args!("it overrides nothing; {FORMS}"));
    let (section, rest) = path.split_once(SEPARATOR).unwrap_or((path, ""));
    let section = key_of(section);
    let tables = match section.as_str() {
        STRICT | DEFAULT_FACTORY if rest.is_empty() => return Ok((&mut document.top, section)),
        FACTORIES => &mut document.factories,
        DESTINATIONS => &mut document.destinations,
        other if TOP_KEYS.iter().any(|key| other.starts_with(key)) => return Err(misshapen()),
        other => return Err(origin.refuses_key("the file", other, TOP_KEYS)),
    };
    let (name, key) = rest.rsplit_once(SEPARATOR).ok_or_else(misshapen)?;
    let spellings: Vec<_> = tables.iter().map(|table| spelling(&table.name)).collect();
    let mut named = tables.iter_mut().filter(|table| spelling(&table.name) == spelling(name));
    match (named.next(), named.next()) {
        (Some(table), None) => Ok((table, key_of(key))),
        (Some(one), Some(other)) => Err(origin.refuses(format_args!(
            "it could mean {:?} or {:?}; rename one of them",
            one.name, other.name
        ))),
        (None, _) => {
            let remedy = instead_of(name, spellings.iter().map(String::as_str));
            Err(origin.refuses(format_args!("{name} is not among the file's {section}; {remedy}")))
        }
    }
}
