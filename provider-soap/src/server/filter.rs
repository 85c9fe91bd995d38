//! Which messages a subscription gets. The provider narrows them by a covering pattern and a
//! selector, and they are then tested exactly here.

use jms_core::internal::{Budget, Findings};
use jms_core::{Envelope, Selector};

use super::mapping::{self, PRIVATE, TOPIC};
use super::stored::{Kind, Stored};
use crate::soap::Fault;
use crate::support::{INLINE_BYTES, blocking, excerpt};
use crate::wsn::{
    Dialect, Edition, Family, Filter, Query, SELECTOR_DIALECT, Topic, TopicExpression,
};
use crate::xml::Xml;
use crate::xpath::{OverBudget, XPath};

const LONGEST_SELECTOR_BYTES: usize = 8 << 10;
const DEEPEST_SELECTOR: usize = 64;
const MOST_BEGINNINGS: usize = 8;
/// About a millisecond, which is what a runtime thread may spend.
const QUICK_BUDGET: u64 = 20_000;
/// Enough to visit each node of the largest request several times.
const FULL_BUDGET: u64 = 5_000_000;

#[derive(Default)]
pub(super) struct Matcher {
    /// For a registration, the topics that it offers.
    pub(super) topics: Vec<TopicExpression>,
    selectors: Vec<Selector>,
    pub(super) content: Vec<XPath>,
    pub(super) preconditions: Vec<XPath>,
}

pub(super) fn topic_expression(query: &Query, edition: Edition) -> Result<TopicExpression, Fault> {
    let Some(dialect) = Dialect::of(query) else {
        let name = if edition == Edition::Draft {
            "TopicPathDialectUnknown"
        } else {
            "TopicExpressionDialectUnknown"
        };
        let reason = format!(
            "the dialect {} is not Simple, Concrete or Full",
            excerpt(query.dialect.as_deref().unwrap_or_default())
        );
        return Err(edition.fault(Family::Notification, name, reason));
    };
    TopicExpression::parse(query, dialect)
        .map_err(|why| edition.fault(Family::Notification, "InvalidTopicExpression", why))
}

/// The draft has no fault of its own for these.
fn invalid(edition: Edition, name: &str, reason: String) -> Fault {
    if edition == Edition::Draft {
        Fault::sender(reason)
    } else {
        edition.fault(Family::Notification, name, reason)
    }
}

fn xpath(query: &Query) -> Result<XPath, String> {
    if !query.is_xpath() {
        return Err(format!(
            "the dialect {} is not XPath 1.0",
            excerpt(query.dialect.as_deref().unwrap_or_default())
        ));
    }
    XPath::parse(&query.text, &query.prefixes)
}

impl Matcher {
    pub(super) fn of(stored: &Stored) -> Result<Self, Fault> {
        match &stored.kind {
            Kind::Subscription(one) => Self::compile(&one.terms.filter, one.terms.callback.edition),
            Kind::Registration(one) => Self::compile(
                &Filter { topics: one.topics.clone(), ..Filter::default() },
                Edition::Standard,
            ),
            _ => Ok(Self::default()),
        }
    }

    pub(super) fn compile(filter: &Filter, edition: Edition) -> Result<Self, Fault> {
        let topics = filter.topics.iter().map(|query| topic_expression(query, edition));
        let mut matcher = Self { topics: topics.collect::<Result<_, _>>()?, ..Self::default() };
        for query in &filter.content {
            let refuse = |why| invalid(edition, "InvalidMessageContentExpression", why);
            if query.dialect.as_deref() == Some(SELECTOR_DIALECT) {
                let selector =
                    Selector::parse_within(&query.text, LONGEST_SELECTOR_BYTES, DEEPEST_SELECTOR);
                matcher.selectors.push(selector.map_err(|error| refuse(error.to_string()))?);
            } else {
                matcher.content.push(xpath(query).map_err(refuse)?);
            }
        }
        for query in &filter.preconditions {
            let refuse = |why| invalid(edition, "InvalidProducerPropertiesExpression", why);
            matcher.preconditions.push(xpath(query).map_err(refuse)?);
        }
        Ok(matcher)
    }

    pub(super) fn has_preconditions(&self) -> bool {
        !self.preconditions.is_empty()
    }

    pub(super) fn cover(&self) -> String {
        self.topics.first().map_or(">".into(), TopicExpression::cover)
    }

    /// Keeps most of what is not wanted out of the backlog.
    pub(super) fn narrowing(&self, is_brokers: bool) -> Option<String> {
        let own =
            self.selectors.iter().filter(|one| !one.selects_all()).map(|one| format!("({one}\n)"));
        let mut terms: Vec<_> = own.collect();
        if is_brokers && self.cover().starts_with(['*', '>']) {
            terms.push(format!("{PRIVATE} IS NULL"));
        }
        let beginnings = self.topics.first().and_then(TopicExpression::beginnings);
        if let Some(beginnings) = beginnings.filter(|all| all.len() <= MOST_BEGINNINGS) {
            let like = |text: &String| {
                let text = text
                    .replace('!', "!!")
                    .replace('%', "!%")
                    .replace('_', "!_")
                    .replace('\'', "''");
                format!(" OR {TOPIC} LIKE '{text}%' ESCAPE '!'")
            };
            terms.push(format!(
                "({TOPIC} IS NULL{})",
                beginnings.iter().map(like).collect::<String>()
            ));
        }
        (!terms.is_empty()).then(|| terms.join(" AND "))
    }

    /// Whether every selector takes the message. A slow one lets other tasks run meanwhile.
    pub(super) async fn selects(&self, envelope: &Envelope) -> bool {
        for selector in &self.selectors {
            let mut findings = Findings::default();
            loop {
                match selector.matches_within(envelope, &mut { Budget::SLICE }, &mut findings) {
                    Some(true) => break,
                    Some(false) => return false,
                    None => tokio::task::yield_now().await,
                }
            }
        }
        true
    }

    /// The topic to deliver the message under, or nothing if its headers rule it out.
    pub(super) fn admit(&self, envelope: &Envelope, is_brokers: bool) -> Option<Option<Topic>> {
        let (message, destination) = (envelope.message(), &envelope.headers().destination);
        if is_brokers && message.property_value(PRIVATE).is_some() {
            return None;
        }
        let exact = match mapping::text_property(message, TOPIC) {
            Some("") => return self.topics.is_empty().then_some(None),
            // A program may have sent it on to another topic.
            text => text
                .and_then(|text| text.parse::<Topic>().ok())
                .filter(|topic| !is_brokers || topic.jms_name() == destination.name()),
        };
        if let Some(topic) = exact {
            return self.topics.iter().all(|one| one.matches(&topic)).then_some(Some(topic));
        }
        let (by_names, mut namespace) = (Topic::of_destination("", destination), "");
        for expression in &self.topics {
            namespace = expression.namespace_for(&by_names)?;
        }
        Some(Some(if namespace.is_empty() {
            by_names
        } else {
            Topic::of_destination(namespace, destination)
        }))
    }
}

fn evaluate(expressions: &[XPath], element: &Xml, budget: u64) -> Result<bool, OverBudget> {
    let all = |context: crate::xml::Node<'_, '_>| {
        expressions.iter().try_fold(true, |all, one| Ok(all && one.holds(context, budget)?))
    };
    element.read(all).unwrap_or(Err(OverBudget))
}

/// Whether every expression is true of `element`. One that costs too much counts as true, since a
/// consumer can drop a message, and cannot get one back.
pub(super) async fn all_hold(expressions: &[XPath], element: &Xml) -> bool {
    if element.as_str().len() <= INLINE_BYTES
        && let Ok(holds) = evaluate(expressions, element, QUICK_BUDGET)
    {
        return holds;
    }
    let (expressions, element) = (expressions.to_vec(), element.clone());
    match blocking(move || evaluate(&expressions, &element, FULL_BUDGET)).await {
        Ok(Ok(holds)) => holds,
        _ => {
            tracing::warn!(
                "an XPath filter passed its limit of {FULL_BUDGET} steps, so the message is delivered"
            );
            true
        }
    }
}
