//! LIKE, against a naive reference and on patterns that would make it backtrack.

use proptest::prelude::*;

use crate::{seeded, selects, with_a};

/// With `!` as the escape character.
fn naive_like(pattern: &[char], text: &[char]) -> bool {
    match (pattern, text) {
        ([], _) => text.is_empty(),
        (['%', pattern @ ..], _) => (0..=text.len()).any(|at| naive_like(pattern, &text[at..])),
        (_, []) => false,
        (['_', pattern @ ..], [_, text @ ..]) => naive_like(pattern, text),
        (['!', wanted, pattern @ ..] | [wanted, pattern @ ..], [found, text @ ..]) => {
            wanted == found && naive_like(pattern, text)
        }
    }
}

fn agrees_with_naive(pattern: &str, text: &str) -> bool {
    let expected = naive_like(&Vec::from_iter(pattern.chars()), &Vec::from_iter(text.chars()));
    selects(&format!("a LIKE '{pattern}' ESCAPE '!'"), &with_a(text)) == expected
}

proptest! {
    #![proptest_config(seeded(10_000))]

    #[test]
    fn agrees_on_overlapping_runs(pattern in "%?[aé%_]{0,7}%?", text in "[aé]{0,10}") {
        prop_assert!(agrees_with_naive(&pattern, &text));
    }

    #[test]
    fn agrees_on_runs_with_gaps(pattern in "(%[aé_]{1,5}){1,2}%", text in "[aé]{0,12}") {
        prop_assert!(agrees_with_naive(&pattern, &text));
    }

    #[test]
    fn agrees_on_escapes(pattern in "([🍵%_]|%|![%_!]){0,5}", text in "[🍵\n%_!]{0,5}") {
        prop_assert!(agrees_with_naive(&pattern, &text));
    }
}

/// These would never finish if matching backtracked, or took the product of the two lengths.
#[test]
fn pathological_patterns_finish() {
    let text = "a".repeat(1 << 20);
    let (without_b, with_b) = (with_a(&text), with_a(text + "b"));
    let run = "a".repeat(30_000);
    let blanks = "_".repeat(30_000);
    for pattern in [
        "%a".repeat(10_000) + "%b",
        "%a".repeat(10_000) + "%b%",
        "%_".repeat(10_000) + "b%",
        "%".repeat(30_000) + "b",
        format!("%{run}b"),
        format!("%{run}b%"),
        format!("{run}%b"),
        format!("%{blanks}b%"),
        format!("%a{blanks}b"),
    ] {
        let selector = format!("a LIKE '{pattern}'");
        assert!(!selects(&selector, &without_b) && selects(&selector, &with_b));
    }
    assert!(!selects(&format!("a LIKE '%a{blanks}%'"), &with_a(run)));
}

#[test]
fn a_run_with_gaps_can_be_of_any_length() {
    for gap in [61, 62, 63, 64, 126, 127, 300] {
        let pattern = format!("%a{}é%", "_".repeat(gap));
        for between in gap - 1..=gap + 1 {
            for filler in ["a", "x"] {
                let text = format!("xa{}éx", filler.repeat(between));
                assert!(agrees_with_naive(&pattern, &text), "{gap} {between} {filler}");
            }
        }
    }
}

#[test]
fn a_wildcard_can_be_the_escape_character() {
    assert!(selects("a LIKE '_%%' ESCAPE '%'", &with_a("5%")));
    assert!(!selects("a LIKE '_%%' ESCAPE '%'", &with_a("55")));
}
