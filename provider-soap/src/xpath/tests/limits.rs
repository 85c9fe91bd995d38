//! The bounds on an expression, and the budget of its evaluation.

use std::thread;

use roxmltree::Document;

use super::{cost, parse, valid};
use crate::xpath::parser::{MOST_BYTES, MOST_NESTING};

const ITEMS: u64 = 2000;

fn catalogue() -> String {
    let items: String = (0..ITEMS)
        .map(|at| format!("<item id='i{at}'><name>n{at}</name><m:price>7</m:price></item>"))
        .collect();
    format!("<r xmlns:m='urn:m'>{items}</r>")
}

fn evaluate_on_a_small_stack(texts: Vec<String>) {
    let evaluate = move || {
        let document = Document::parse("<a>1</a>").unwrap();
        for text in texts {
            let xpath = valid(&text).clone();
            assert!(!format!("{xpath:?}").is_empty());
            xpath.holds(document.root_element(), 1_000_000).unwrap();
        }
    };
    thread::Builder::new().stack_size(1 << 20).spawn(evaluate).unwrap().join().unwrap();
}

#[test]
fn the_length_is_bounded() {
    assert!(parse(&"a".repeat(MOST_BYTES)).is_ok());
    let error = parse(&"a".repeat(MOST_BYTES + 1)).unwrap_err();
    assert_eq!(error, "the expression is longer than the limit of 8192 bytes");
}

#[test]
fn the_nesting_is_bounded_and_fits_the_stack() {
    let shapes = [
        ("(", ")"),
        ("not(", ")"),
        ("self::a[", "]"),
        ("0 or 1 and 1 = 1 < 1 + 1 * -b | self::a[", "]"),
        ("0 or 1 and 1 = 1 < 1 + 1 * --b | (.)[", "]/."),
        ("0 or 1 and 1 = 1 < 1 + 1 * --substring(1, 1, ", ")"),
    ];
    let nest = |depth| shapes.map(|(open, close)| open.repeat(depth) + "1" + &close.repeat(depth));
    for text in nest(MOST_NESTING + 1) {
        assert!(parse(&text).unwrap_err().ends_with("passes the limit of 32"), "{text}");
    }
    evaluate_on_a_small_stack(nest(MOST_NESTING).into());
}

#[test]
fn long_chains_fit_the_stack() {
    let chains = ["-", "1+", "1*", "1=", "1<", "0 or ", "1 and ", ".|", "./", ".//"];
    let mut texts = Vec::from(chains.map(|link| link.repeat((MOST_BYTES - 1) / link.len()) + "."));
    texts.push(format!("/a{}", "[1]".repeat(2700)));
    texts.push(format!("concat({}.)", ".,".repeat(4000)));
    evaluate_on_a_small_stack(texts);
}

#[test]
fn the_budget_is_exact() {
    let xml = catalogue();
    let document = Document::parse(&xml).unwrap();
    let (text, root) = ("sum(//m:price) = 14000", document.root_element());
    assert!(valid(text).holds(root, cost(text, root)).unwrap());
    assert!(valid(text).holds(root, cost(text, root) - 1).is_err());
    assert!(valid("1").holds(root, 0).is_err());
}

#[test]
fn ordinary_filters_cost_a_few_units_a_node() {
    let xml = catalogue();
    let document = Document::parse(&xml).unwrap();
    let nodes = document.descendants().len() as u64;
    for (text, most_per_node) in [
        ("//m:price > 10", 2),
        ("//none", 2),
        ("//item[@id = 'none']", 4),
        ("//*//none", 3),
        ("//@id = //name", 8),
        ("//m:price != //m:price", 4),
        ("//m:price < //m:price", 4),
        ("count(item/following-sibling::item[1])", 2),
        ("count(item[preceding-sibling::item])", 2),
    ] {
        let cost = cost(text, document.root_element());
        assert!((nodes / 5..=nodes * most_per_node).contains(&cost), "{text}: {cost} for {nodes}");
    }
}

#[test]
fn a_search_stops_when_the_answer_is_known() {
    let xml = catalogue();
    let document = Document::parse(&xml).unwrap();
    for text in ["//name", "//*[//*[//*]]", "item[3]/name = 'n2'", "1 or //none", "item | //none"] {
        assert!(cost(text, document.root_element()) < 50, "{text}");
    }
}

#[test]
fn quadratic_walks_run_out() {
    let xml = catalogue();
    let document = Document::parse(&xml).unwrap();
    for text in [
        "//*[//*[//none]]",
        "count(//*[count(//*)])",
        "count(//*/following::*)",
        "//*/preceding::none",
        "//*/following-sibling::none",
        "//*[/ = 'none']",
        "//*[. = //none]",
    ] {
        assert!(valid(text).holds(document.root_element(), 500_000).is_err(), "{text}");
    }
}

#[test]
fn nodes_that_are_passed_over_are_paid_for() {
    let attributes: String = (0..100).map(|at| format!(" a{at}=''")).collect();
    let xml = format!("<a{attributes}>").repeat(100) + &"</a>".repeat(100);
    let document = Document::parse(&xml).unwrap();
    let innermost = document.descendants().next_back().unwrap();
    assert!(cost("preceding::*", innermost) >= 100);
    assert!(cost("string(/)", innermost) >= 100);
    assert!(cost("lang('en')", innermost) >= 100 * 100);
}

#[test]
fn long_strings_are_paid_for() {
    const BYTES: usize = 1 << 16;
    let (digits, name) = ("1".repeat(BYTES), "n".repeat(BYTES));
    let xml = format!("<r xml:lang='{digits}'><a>{digits}</a><a>{digits}</a><{name}/></r>");
    let document = Document::parse(&xml).unwrap();
    for text in [
        "string(.)",
        "a = a",
        "a != a",
        "a > 1",
        "sum(a)",
        "string(a) = string(a)",
        "name(*[3]) = name(*[3])",
        "concat(a, '')",
        "contains(a, '2')",
        "starts-with(a, a)",
        "substring(a, 2)",
        "substring-before(a, '2')",
        "substring-after(a, '2')",
        "string-length(a)",
        "normalize-space(a)",
        "translate(a, '1', '2')",
        "translate('1', a, '')",
        "lang(a)",
    ] {
        assert!(cost(text, document.root_element()) >= BYTES as u64 / 32, "{text}");
    }
}
