//! Simple, Concrete and Full topic expressions.

use super::topic::jms_level;
use super::{Edition, Query, Topic};
use crate::support::excerpt;
use crate::xml::{QName, is_name, trim};

const MOST_STEPS: usize = 256;
const LONGEST_NAMESPACE_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dialect {
    Simple,
    Concrete,
    Full,
}

impl Dialect {
    pub(crate) const ALL: [Self; 3] = [Self::Simple, Self::Concrete, Self::Full];

    pub(crate) fn uri(self, edition: Edition) -> String {
        let generation = if edition == Edition::Draft { "2004/06" } else { "t-1" };
        format!("http://docs.oasis-open.org/wsn/{generation}/TopicExpression/{self:?}")
    }

    /// With no dialect, whatever is written is understood.
    pub(crate) fn of(query: &Query) -> Option<Self> {
        let Some(uri) = &query.dialect else { return Some(Self::Full) };
        let uri = uri.to_ascii_lowercase();
        let (home, name) = uri.split_once("/topicexpression/")?;
        let is_known = matches!(
            home,
            "http://docs.oasis-open.org/wsn/t-1"
                | "http://docs.oasis-open.org/wsn/2004/06"
                | "http://www.ibm.com/xmlns/stdwip/web-services/ws-topics"
                | "http://www.onvif.org/ver10/tev"
        );
        match name {
            "simple" if is_known => Some(Self::Simple),
            "concrete" | "concretetopicpath" if is_known => Some(Self::Concrete),
            "full" | "fulltopicpath" | "concreteset" if is_known => Some(Self::Full),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TopicExpression(Vec<Branch>);

#[derive(Clone, Debug, PartialEq)]
struct Branch {
    /// The root's. A wildcard with no prefix has none, and takes any.
    namespace: Option<String>,
    steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq)]
struct Step {
    /// After `//`, which passes over any number of levels.
    descends: bool,
    test: Test,
}

#[derive(Clone, Debug, PartialEq)]
enum Test {
    /// With the namespace only if the step has a prefix. Otherwise it is that of the topic's parent.
    Named(Option<String>, String),
    Any,
    Itself,
}

impl TopicExpression {
    pub(crate) fn parse(query: &Query, dialect: Dialect) -> Result<Self, String> {
        let text = trim(&query.text);
        let refuse = |problem: String| format!("the topic expression {} {problem}", excerpt(text));
        if text.matches(['/', '|']).count() >= MOST_STEPS {
            return Err(refuse(format!("passes the limit of {MOST_STEPS} steps")));
        }
        let branches = text.split('|').map(|branch| Branch::parse(trim(branch), query));
        let expression = Self(branches.collect::<Result<_, _>>().map_err(refuse)?);
        let needed = match expression.single() {
            Some(topic) if topic.steps().len() == 1 => Dialect::Simple,
            Some(_) => Dialect::Concrete,
            None => Dialect::Full,
        };
        if needed > dialect {
            return Err(refuse(format!("needs the dialect {needed:?}, and is marked {dialect:?}")));
        }
        Ok(expression)
    }

    /// The one topic that it names, if it has no wildcard or union.
    pub(crate) fn single(&self) -> Option<Topic> {
        let [branch] = &self.0[..] else { return None };
        branch.single()
    }

    pub(crate) fn matches(&self, topic: &Topic) -> bool {
        self.0.iter().any(|branch| branch.matches(topic, true))
    }

    /// The namespace in which a topic of these local names is wanted, if it is in any.
    pub(crate) fn namespace_for(&self, topic: &Topic) -> Option<&str> {
        let branch = self.0.iter().find(|branch| branch.matches(topic, false))?;
        Some(branch.namespace.as_deref().unwrap_or_default())
    }

    /// False only if no topic can match both.
    pub(crate) fn may_overlap(&self, other: &Self) -> bool {
        let overlap = |one: &Branch, two: &Branch| match (one.single(), two.single()) {
            (Some(topic), _) => two.matches(&topic, true),
            (_, Some(topic)) => one.matches(&topic, true),
            (None, None) => {
                let differ = |one: Option<&str>, two| one.zip(two).is_some_and(|(a, b)| a != b);
                !differ(one.namespace.as_deref(), two.namespace.as_deref())
                    && !differ(one.root(), two.root())
            }
        };
        self.0.iter().any(|one| other.0.iter().any(|two| overlap(one, two)))
    }

    /// A pattern of JMS topics that takes in every match.
    pub(crate) fn cover(&self) -> String {
        let mut covers = self.0.iter().map(Branch::cover);
        let first = covers.next().unwrap_or_default();
        covers.fold(first, |one, two| widen(&one, &two)).join(".")
    }

    /// What the text of every matching topic begins with, unless that can be anything.
    pub(crate) fn beginnings(&self) -> Option<Vec<String>> {
        let beginning = |branch: &Branch| match branch.namespace.as_deref()? {
            "" => branch.root().map(str::to_owned),
            namespace => Some(format!("{{{namespace}}}{}", branch.root().unwrap_or_default())),
        };
        self.0.iter().map(beginning).collect()
    }
}

fn widen(one: &[String], two: &[String]) -> Vec<String> {
    let mut levels = Vec::new();
    for (depth, (a, b)) in one.iter().zip(two).enumerate() {
        let ends_one_only = (depth + 1 == one.len()) != (depth + 1 == two.len());
        if a == ">" || b == ">" || ends_one_only {
            levels.push(">".to_owned());
            break;
        }
        levels.push(if a == b { a.clone() } else { "*".to_owned() });
    }
    levels
}

impl Branch {
    fn parse(text: &str, query: &Query) -> Result<Self, String> {
        let namespace_of = |prefix: &str| match query.namespace_of(prefix) {
            Some(uri) if uri.len() <= LONGEST_NAMESPACE_BYTES && QName::new(uri, "a").is_ok() => {
                Ok(uri.to_owned())
            }
            Some(_) => Err(format!(
                "has a namespace that is no URI of at most {LONGEST_NAMESPACE_BYTES} bytes"
            )),
            None => Err(format!("has the prefix {}, which is not declared", excerpt(prefix))),
        };
        let (mut namespace, mut rest) =
            match text.split_once(':').filter(|(prefix, _)| is_name(prefix)) {
                Some((prefix, path)) => (Some(namespace_of(prefix)?), path),
                None => (None, text),
            };
        let mut steps = Vec::new();
        loop {
            let (descends, path) = match (rest.strip_prefix("//"), rest.strip_prefix('/')) {
                (Some(path), _) => (true, path),
                (None, Some(path)) if !steps.is_empty() => (false, path),
                _ => (false, rest),
            };
            let word;
            (word, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
            let test = match (word, word.split_once(':')) {
                ("*", _) => Test::Any,
                (".", _) if !steps.is_empty() => Test::Itself,
                (_, Some((prefix, name))) if is_name(name) && !steps.is_empty() => {
                    Test::Named(Some(namespace_of(prefix)?), name.to_owned())
                }
                _ if is_name(word) => Test::Named(None, word.to_owned()),
                _ => return Err(format!("has the step {}, which is no XML name", excerpt(word))),
            };
            if steps.is_empty() && test != Test::Any {
                namespace.get_or_insert_default();
            }
            steps.push(Step { descends, test });
            if rest.is_empty() {
                return Ok(Self { namespace, steps });
            }
        }
    }

    fn root(&self) -> Option<&str> {
        match self.steps.first()? {
            Step { descends: false, test: Test::Named(_, name) } => Some(name),
            _ => None,
        }
    }

    fn single(&self) -> Option<Topic> {
        let mut namespace = self.namespace.as_deref()?;
        let steps = self.steps.iter().map(|step| match step {
            Step { descends: false, test: Test::Named(own, name) } => {
                namespace = own.as_deref().unwrap_or(namespace);
                Some(QName::known(namespace, name))
            }
            _ => None,
        });
        steps.collect::<Option<_>>().map(Topic::from_steps)
    }

    fn matches(&self, topic: &Topic, by_namespace: bool) -> bool {
        if by_namespace && self.namespace.as_ref().is_some_and(|own| own != topic.namespace()) {
            return false;
        }
        let path = topic.steps();
        // Which numbers of levels the steps so far can have passed.
        let mut reached = vec![false; path.len() + 1];
        reached[0] = true;
        for Step { descends, test } in &self.steps {
            if *descends && let Some(first) = reached.iter().position(|is| *is) {
                reached[first..].fill(true);
            }
            if *test == Test::Itself {
                continue;
            }
            for (depth, name) in path.iter().enumerate().rev() {
                let parents = path[depth.saturating_sub(1)].namespace();
                reached[depth + 1] = reached[depth]
                    && match test {
                        Test::Named(own, local) => {
                            local == name.local()
                                && (!by_namespace
                                    || own.as_deref().unwrap_or(parents) == name.namespace())
                        }
                        Test::Any | Test::Itself => true,
                    };
            }
            reached[0] = false;
        }
        reached[path.len()]
    }

    fn cover(&self) -> Vec<String> {
        let mut levels = Vec::new();
        for (index, Step { descends, test }) in self.steps.iter().enumerate() {
            if *descends {
                // `>` needs a level, so to take in the topic itself it starts one higher.
                if self.steps[index..].iter().all(|step| step.test == Test::Itself) {
                    levels.pop();
                }
                levels.push(">".to_owned());
                break;
            }
            match test {
                Test::Named(_, name) => levels.push(jms_level(name)),
                Test::Any => levels.push("*".to_owned()),
                Test::Itself => {}
            }
        }
        levels
    }
}

#[cfg(test)]
mod tests {
    use jms_core::Destination;
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str, dialect: Dialect) -> Result<TopicExpression, String> {
        let prefixes = ["t", "u"].map(|prefix| (prefix.to_owned(), format!("urn:{prefix}"))).into();
        TopicExpression::parse(&Query { dialect: None, text: text.into(), prefixes }, dialect)
    }

    #[test]
    fn expressions_pick_what_xpath_would() {
        let topics = "a a/b a/c a/b/c a/b/b/c c a/{urn:u}b";
        for (text, wanted) in [
            ("t:a", "a"),
            ("t:a/b", "a/b"),
            ("t:a/t:b", "a/b"),
            ("t:a/u:b", "a/{urn:u}b"),
            ("t:a/*", "a/b a/c a/{urn:u}b"),
            ("t:a/.", "a"),
            ("t:a//.", "a a/b a/c a/b/c a/b/b/c a/{urn:u}b"),
            ("t:a//*", "a/b a/c a/b/c a/b/b/c a/{urn:u}b"),
            ("t:a/*/c", "a/b/c"),
            ("t:a//c", "a/c a/b/c a/b/b/c"),
            ("t:*", "a c"),
            ("t://c", "a/c a/b/c a/b/b/c c"),
            ("t://*", topics),
            ("//*", topics),
            (" t:c | t:a/b ", "a/b c"),
            ("u://*", ""),
            ("a", ""),
        ] {
            let expression = parse(text, Dialect::Full).unwrap();
            let is_match =
                |path: &&str| expression.matches(&format!("{{urn:t}}{path}").parse().unwrap());
            assert_eq!(
                topics.split(' ').filter(is_match).collect::<Vec<_>>().join(" "),
                wanted,
                "{text}"
            );
        }
    }

    #[test]
    fn what_a_dialect_lacks_is_refused() {
        for text in ["", "t:", "/a", "a/", "a///b", ".", "x:a", "a/x:b", "t:u:a", "a b", "a|", "1a"]
        {
            assert!(parse(text, Dialect::Full).is_err(), "{text}");
        }
        assert!(parse("t:a/b", Dialect::Simple).unwrap_err().contains("Concrete"));
        assert!(parse("t:a/*", Dialect::Concrete).unwrap_err().contains("Full"));
        assert!(parse(&"a/".repeat(300), Dialect::Full).unwrap_err().contains("256 steps"));
    }

    const BRANCH: &str = r"(t:|u:)?(//)?(a|b\.c|\*)((/|//)(a|b\.c|u:a|\*|\.)){0,3}";

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(3000))]
        #[test]
        fn whatever_matches_is_covered_and_overlaps(
            branches in proptest::collection::vec(BRANCH, 1..4),
            other in BRANCH,
            topic in r"(\{urn:t\})?(a|b\.c)(/(\{urn:u\})?(a|b\.c)){0,3}",
        ) {
            let expression = parse(&branches.join("|"), Dialect::Full).unwrap();
            let (other, topic) = (parse(&other, Dialect::Full).unwrap(), topic.parse::<Topic>().unwrap());
            if expression.matches(&topic) {
                prop_assert!(Destination::topic(expression.cover()).unwrap().matches(&topic.destination().unwrap()));
                let begins = |all: Vec<String>| all.iter().any(|one| topic.to_string().starts_with(one));
                prop_assert!(expression.beginnings().is_none_or(begins));
                prop_assert!(!other.matches(&topic) || expression.may_overlap(&other));
            }
            let own = TopicExpression::parse(&topic.to_query(Edition::Standard), Dialect::Concrete).unwrap();
            prop_assert_eq!(own.single(), Some(topic));
        }
    }
}
