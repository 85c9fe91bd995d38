mod differential;
mod errors;
mod generator;
mod limits;
mod soup;
mod spec;

use roxmltree::Node;

use super::XPath;
use super::evaluation::{Evaluator, Focus};
use super::tree::Item;

const PREFIXES: [(&str, &str); 2] = [("m", "urn:m"), ("n", "urn:n")];

fn parse(text: &str) -> Result<XPath, String> {
    XPath::parse(text, &PREFIXES.map(|(prefix, namespace)| (prefix.into(), namespace.into())))
}

fn valid(text: &str) -> XPath {
    parse(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

/// What `string(text)` gives.
fn string(text: &str, context: Node<'_, '_>) -> String {
    let xpath = valid(text);
    let evaluator = Evaluator::new(context.document(), u64::MAX);
    evaluator.string(&xpath.expr, Focus::on(Item::of(context))).unwrap().into_owned()
}

/// The least budget with which `holds` answers.
fn cost(text: &str, context: Node<'_, '_>) -> u64 {
    let xpath = valid(text);
    let evaluator = Evaluator::new(context.document(), u64::MAX);
    evaluator.boolean(&xpath.expr, Focus::on(Item::of(context))).unwrap();
    u64::MAX - evaluator.budget.left()
}
