//! Random documents and valid expressions, kept to the forms that libxml2 gets right.

use fastrand::Rng;

/// With no `e`, since libxml2 reads exponents in strings.
const TEXTS: [&str; 14] =
    ["1", "2", "3", "2", "10", "-4", "2.5", " 7 ", "ab", "b", "a b", " a \t b ", "é𝄞", "0"];
const LANGUAGES: [&str; 4] = ["fr", "fr-CA", "FR", "it"];
const AXES_FROM_ANY_NODE: [&str; 10] = [
    "ancestor",
    "ancestor-or-self",
    "child",
    "descendant",
    "descendant-or-self",
    "following-sibling",
    "parent",
    "preceding",
    "preceding-sibling",
    "self",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Type {
    Boolean,
    Number,
    String,
    Nodes,
}

/// Where a part of an expression will stand.
#[derive(Clone, Copy)]
struct Place {
    /// How much deeper it may nest.
    depth: u32,
    in_predicate: bool,
    /// Whether the context node may be an attribute.
    at_attribute: bool,
}

impl Place {
    fn deeper(self) -> Self {
        Self { depth: self.depth.saturating_sub(1), ..self }
    }
}

/// A node-set expression.
struct Nodes {
    text: String,
    may_hold_attributes: bool,
}

pub(super) struct Generator {
    random: Rng,
    elements: u32,
}

impl Generator {
    pub(super) fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), elements: 0 }
    }

    /// Each element has a number of its own in the attribute `k`.
    pub(super) fn document(&mut self) -> String {
        self.elements = 0;
        let before = self.pick(&["", "<!--1-->", "<?p 2?><!--ab-->"]);
        // libxml2 leaves the root element out of `preceding` if it is the document's first node.
        let after = if before.is_empty() { "" } else { self.pick(&["", "<!--3-->", "<?q b?>"]) };
        let content: String = (0..4).map(|_| self.element(3)).collect();
        format!("{before}<a k='0' xmlns:p='urn:m' xmlns:q='urn:n'>{content}</a>{after}")
    }

    fn start_tag(&mut self, name: &str) -> String {
        self.elements += 1;
        let mut xml = format!("<{name} k='{}'", self.elements);
        if self.one_in(5) {
            xml +=
                self.pick(&[" xmlns='urn:m'", " xmlns=''", " xmlns:r='urn:m'", " xmlns:p='urn:o'"]);
        }
        for attribute in ["x", "y", "p:x"] {
            if self.one_in(3) {
                xml += &format!(" {attribute}='{}'", self.pick(&TEXTS));
            }
        }
        if self.one_in(4) {
            xml += &format!(" xml:lang='{}'", self.pick(&LANGUAGES));
        }
        xml + ">"
    }

    fn element(&mut self, depth: u32) -> String {
        let name = self.pick(&["a", "a", "b", "b", "c", "p:a", "p:b", "q:a"]);
        let mut xml = self.start_tag(name);
        for _ in 0..self.random.u32(0..=depth + 1) {
            let text = self.pick(&TEXTS);
            xml += &match self.random.u32(0..12) {
                0 => format!("<!--{text}-->"),
                // In libxml2, an instruction without text does not equal an empty element.
                1 => format!("<?{} {text}?>", self.pick(&["p", "q"])),
                2 => format!("<![CDATA[{text}]]>"),
                3..=7 if depth > 0 => self.element(depth - 1),
                _ => text.to_owned(),
            };
        }
        format!("{xml}</{name}>")
    }

    pub(super) fn expression(&mut self) -> (Type, String) {
        let depth = self.random.u32(1..=3);
        let place = Place { depth, in_predicate: false, at_attribute: false };
        match self.random.u32(0..5) {
            0 => (Type::Boolean, self.boolean(place)),
            1 => (Type::Number, self.number(place)),
            2 => (Type::String, self.string(place)),
            _ => (Type::Nodes, self.nodes(place).text),
        }
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.u32(0..choices.len() as u32) as usize]
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(0..count) == 0
    }

    /// Fills one of the templates, in which `B`, `N`, `S` and `P` stand for a boolean, a number, a
    /// string and a node-set, `V` for any of them, and `T` for any that libxml2 formats correctly.
    fn fill(&mut self, templates: &[&str], place: Place) -> String {
        let (template, place) = (self.pick(templates), place.deeper());
        let mut text = String::new();
        for mark in template.chars() {
            let mark = match mark {
                'V' => self.pick(&['B', 'N', 'S', 'P', 'P']),
                // libxml2 writes at most 15 digits of a number, and large ones with exponents.
                'T' => self.pick(&['S', 'S', 'S', 'S', 'P', 'P', 'P', 'B', 'I']),
                other => other,
            };
            text += &match mark {
                'B' => self.boolean(place),
                'N' => self.number(place),
                'S' => self.string(place),
                'P' => self.nodes(place).text,
                'I' => self.fill(&["count(P)", "count(P) div 4", "-D", "D div 0"], place),
                'D' => self.random.u32(0..5).to_string(),
                'L' => format!("'{}'", self.pick(&TEXTS)),
                'G' => format!("'{}'", self.pick(&LANGUAGES)),
                'C' => self.pick(&["=", "=", "!=", "<", "<=", ">", ">="]).to_owned(),
                'A' => self.pick(&["+", "-", "*", "div", "mod"]).to_owned(),
                // libxml2 makes a namespace node of `xmlns=""`, and orders such nodes its own way.
                'X' => self.pick(&["namespace::*[. != '']", "namespace::p", "namespace::r"]).into(),
                other => other.to_string(),
            };
        }
        text
    }

    fn boolean(&mut self, place: Place) -> String {
        if place.depth == 0 {
            return self.fill(&["true()", "false()", "lang(G)", "(. C D)", "(@x C L)"], place);
        }
        let templates = [
            "V C V",
            "(V C V)",
            "(P C P)",
            "(P/@k C P/@k)",
            "(//@x C .//@*)",
            "(.//@k C //@y)",
            "(P C N)",
            "(S C P)",
            "(V C V C V)",
            "(V or V)",
            "(V and V)",
            "(V or V and V)",
            "not(V)",
            "boolean(V)",
            "contains(T, T)",
            "contains(P, L)",
            "starts-with(T, T)",
            "lang(G)",
            "(P/X = 'urn:m')",
        ];
        self.fill(&templates, place)
    }

    fn number(&mut self, place: Place) -> String {
        // The shell of xmllint has no context position or size.
        if place.in_predicate && self.one_in(3) {
            return self.fill(&["position()", "last()"], place);
        }
        if place.depth == 0 {
            return self
                .fill(&["D", "D", "D.5", ".25", "-D", "number()", "string-length()"], place);
        }
        let templates = [
            "D",
            "N A N",
            "(N A N A N)",
            "(V A V)",
            "-N",
            "-P",
            "count(P)",
            "count(P)",
            "sum(P)",
            "sum(P/@k)",
            "number(V)",
            "string-length(T)",
            "floor(N)",
            "ceiling(N)",
            "round(N)",
            "round(N div 2)",
            "count(P/X)",
            "count(P/X/..)",
        ];
        self.fill(&templates, place)
    }

    fn string(&mut self, place: Place) -> String {
        if place.depth == 0 {
            let templates = [
                "L",
                "L",
                "L",
                "L",
                "''",
                "string()",
                "name()",
                "local-name()",
                "namespace-uri()",
                "normalize-space()",
            ];
            return self.fill(&templates, place);
        }
        let templates = [
            "L",
            "string(T)",
            "concat(T, T)",
            "concat(T, L, T)",
            "substring(T, N)",
            "substring(T, N, N)",
            "substring(T, D, D)",
            "substring-before(T, L)",
            "substring-after(T, L)",
            "substring-after(T, T)",
            "normalize-space(T)",
            "translate(T, T, T)",
            "translate(T, 'ab2 é', L)",
            "name(P)",
            "local-name(P)",
            "namespace-uri(P)",
            "string((P)[1]/namespace::p)",
            "name((P)[1]/namespace::*[. = 'urn:n'])",
        ];
        self.fill(&templates, place)
    }

    fn nodes(&mut self, place: Place) -> Nodes {
        let choice = self.random.u32(0..if place.depth == 0 { 10 } else { 14 });
        let (start, may_hold_attributes) = match choice {
            0..=3 => ("", place.at_attribute),
            4..=7 => ("//", false),
            8 => (".//", place.at_attribute),
            9 => (self.pick(&["/", "/*/", "/*/*/"]), false),
            _ => return self.compound(place),
        };
        let mut nodes = Nodes { text: start.to_owned(), may_hold_attributes };
        self.step(&mut nodes, place);
        while place.depth > 0 && self.one_in(3) {
            nodes.text += self.pick(&["/", "/", "//"]);
            self.step(&mut nodes, place);
        }
        nodes
    }

    fn compound(&mut self, place: Place) -> Nodes {
        let mut nodes = self.nodes(place.deeper());
        if self.one_in(2) {
            let other = self.nodes(place.deeper());
            nodes.text = format!("{} | {}", nodes.text, other.text);
            nodes.may_hold_attributes |= other.may_hold_attributes;
        } else if self.one_in(8) {
            nodes.text += &self.fill(&[" | id(T)"], place);
        }
        nodes.text = format!("({})", nodes.text);
        self.predicates(&mut nodes, place);
        if self.one_in(3) {
            nodes.text += self.pick(&["/", "//"]);
            self.step(&mut nodes, place);
        }
        nodes
    }

    fn step(&mut self, nodes: &mut Nodes, place: Place) {
        let axis = match self.random.u32(0..20) {
            0 => return nodes.text += self.pick(&[".", ".."]),
            1..=3 => self.pick(&["@", "@", "attribute::"]).to_owned(),
            // From an attribute, libxml2 leaves the children of its element out of `following`.
            4 if !nodes.may_hold_attributes => "following::".to_owned(),
            5..=10 => String::new(),
            _ => format!("{}::", self.pick(&AXES_FROM_ANY_NODE)),
        };
        let is_attribute = matches!(axis.as_str(), "@" | "attribute::");
        let test = if is_attribute {
            self.pick(&["*", "*", "k", "x", "x", "y", "m:x", "m:*", "xml:lang", "node()"])
        } else if self.one_in(8) {
            self.pick(&["comment()", "processing-instruction()", "processing-instruction('p')"])
        } else {
            self.pick(&["*", "*", "*", "node()", "node()", "text()", "a", "b", "m:a", "m:*", "n:*"])
        };
        nodes.text += &format!("{axis}{test}");
        nodes.may_hold_attributes =
            is_attribute || nodes.may_hold_attributes && axis.ends_with("self::");
        self.predicates(nodes, place);
    }

    fn predicates(&mut self, nodes: &mut Nodes, place: Place) {
        let inside = Place { in_predicate: true, at_attribute: nodes.may_hold_attributes, ..place };
        while place.depth > 0 && self.one_in(3) {
            let templates =
                ["[1]", "[2]", "[last()]", "[position() C D]", "[B]", "[B]", "[P]", "[V]", "[N]"];
            nodes.text += &self.fill(&templates, inside);
        }
    }
}
