//! A topic of WS-Topics, and the JMS topic that carries it.

use std::fmt::{self, Write};
use std::str::FromStr;

use jms_core::{Destination, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::{Dialect, Edition, Query};
use crate::xml::{QName, is_name_char, is_name_start};

/// A topic of WS-Topics: a namespace and a path.
///
/// Its text is `{namespace}stock/acme`, where a step in another namespace than its parent's has
/// braces of its own. It travels on the JMS topic `stock.acme`, with any dot in a step as `%2E`.
///
/// ```
/// # use jms_provider_soap::Topic;
/// let topic = Topic::new("urn:market", "stock/acme.com")?;
/// assert_eq!(topic, "{urn:market}stock/acme.com".parse()?);
/// assert_eq!(topic.destination()?.name(), "stock.acme%2Ecom");
/// # Ok::<(), jms_core::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Topic(Vec<QName>);

pub(super) fn jms_level(step: &str) -> String {
    step.replace('.', "%2E")
}

/// A JMS level as an XML name, with `_xHHHH_` for a character that a name cannot have there.
fn step_name(level: &str) -> String {
    let mut name = String::new();
    for c in level.replace("%2E", ".").chars() {
        if if name.is_empty() { is_name_start(c) } else { is_name_char(c) } {
            name.push(c);
        } else {
            _ = write!(name, "_x{:04X}_", u32::from(c));
        }
    }
    name
}

impl Topic {
    /// The topic at `path`, whose steps are joined by `/`, in a `namespace` that may be empty.
    pub fn new(namespace: &str, path: &str) -> Result<Self> {
        path.split('/').map(|step| QName::new(namespace, step)).collect::<Result<_>>().map(Self)
    }

    /// There is at least one.
    pub(super) fn from_steps(steps: Vec<QName>) -> Self {
        Self(steps)
    }

    /// The topic that a JMS topic's name stands for in `namespace`.
    pub(crate) fn of_destination(namespace: &str, destination: &Destination) -> Self {
        let step = |level| QName::known(namespace, &step_name(level));
        Self(destination.name().split('.').map(step).collect())
    }

    /// The steps, from the root topic on.
    pub fn steps(&self) -> &[QName] {
        &self.0
    }

    /// The root topic's namespace.
    pub fn namespace(&self) -> &str {
        self.0.first().map_or("", QName::namespace)
    }

    /// The JMS topic that carries this one.
    pub fn destination(&self) -> Result<Destination> {
        Destination::topic(self.jms_name())
    }

    pub(crate) fn jms_name(&self) -> String {
        self.0.iter().map(|step| jms_level(step.local())).collect::<Vec<_>>().join(".")
    }

    /// An expression for this topic alone, in the simplest dialect.
    pub(crate) fn to_query(&self, edition: Edition) -> Query {
        let (mut text, mut prefixes, mut parents) = (String::new(), Vec::new(), "");
        for (depth, step) in self.0.iter().enumerate() {
            text.push_str(if depth > 0 { "/" } else { "" });
            if step.namespace() != parents && !step.namespace().is_empty() {
                parents = step.namespace();
                prefixes.push((format!("t{depth}"), parents.to_owned()));
                _ = write!(text, "t{depth}:");
            }
            text.push_str(step.local());
        }
        let dialect = if self.0.len() == 1 { Dialect::Simple } else { Dialect::Concrete };
        Query { dialect: Some(dialect.uri(edition)), text, prefixes }
    }
}

/// The root topic of this name, such as a resource property's.
impl From<QName> for Topic {
    fn from(name: QName) -> Self {
        Self(vec![name])
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parents = "";
        for (depth, step) in self.0.iter().enumerate() {
            f.write_str(if depth > 0 { "/" } else { "" })?;
            if std::mem::replace(&mut parents, step.namespace()) != step.namespace() {
                write!(f, "{{{parents}}}")?;
            }
            f.write_str(step.local())?;
        }
        Ok(())
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Topic {
    type Err = Error;

    fn from_str(mut text: &str) -> Result<Self> {
        const MOST_STEPS: usize = 256;
        let (mut steps, mut namespace) = (Vec::new(), "");
        while steps.len() < MOST_STEPS {
            let qualified = text.strip_prefix('{').and_then(|rest| rest.split_once('}'));
            (namespace, text) = qualified.unwrap_or((namespace, text));
            let Some((step, rest)) = text.split_once('/') else {
                steps.push(QName::new(namespace, text)?);
                return Ok(Self(steps));
            };
            steps.push(QName::new(namespace, step)?);
            text = rest;
        }
        let description = format!("a topic has more than {MOST_STEPS} steps; shorten it");
        Err(Error::new(ErrorKind::InvalidArgument, description))
    }
}

impl TryFrom<String> for Topic {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Topic> for String {
    fn from(topic: Topic) -> Self {
        topic.to_string()
    }
}
