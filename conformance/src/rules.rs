//! The rules that the cases check.

/// One thing that must hold of a provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    id: &'static str,
    level: &'static str,
    text: &'static str,
    exemption: Option<&'static str>,
}

impl Rule {
    /// The id that cases name, such as `ACK-3`.
    pub fn id(&self) -> &'static str {
        self.id
    }

    /// `must`, `should` or `may` for a rule of Jakarta Messaging, and `ours` for this library's.
    pub fn level(&self) -> &'static str {
        self.level
    }

    /// What holds.
    pub fn text(&self) -> &'static str {
        self.text
    }

    /// Why the rule has no case, if it has none.
    pub fn exemption(&self) -> Option<&'static str> {
        self.exemption
    }
}

/// Every rule, in a fixed order.
pub fn rules() -> Vec<Rule> {
    let lines = include_str!("rules.txt").lines();
    let parse = |line: &'static str| {
        let mut fields = line.split(" | ");
        let [id, level, text] = std::array::from_fn(|_| fields.next().unwrap_or_default());
        Rule { id, level, text, exemption: fields.next() }
    };
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(parse).collect()
}
