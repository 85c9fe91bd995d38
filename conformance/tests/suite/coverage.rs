//! Rules and cases account for each other.

use std::collections::HashSet;

use jms_conformance::{cases, rules};

#[test]
fn every_rule_has_either_a_case_or_a_reason_for_none() {
    let cases = cases();
    for rule in rules() {
        let has_case = cases.iter().any(|case| case.rules().contains(&rule.id()));
        assert_ne!(has_case, rule.exemption().is_some(), "{rule:?}");
    }
}

#[test]
fn every_case_has_its_own_name_and_known_rules() {
    let (known, mut names): (HashSet<_>, _) =
        (rules().iter().map(|rule| rule.id()).collect(), HashSet::new());
    for case in cases() {
        assert!(names.insert(case.name().to_owned()), "{case:?} is listed twice");
        assert!(!case.rules().is_empty(), "{case:?} checks no rule");
        assert!(case.rules().iter().all(|id| known.contains(id)), "{case:?} names an unknown rule");
    }
}

#[test]
fn every_rule_is_well_formed() {
    let mut ids = HashSet::new();
    for rule in rules() {
        assert!(ids.insert(rule.id()), "{rule:?} is listed twice");
        assert!(["must", "should", "may", "ours"].contains(&rule.level()), "{rule:?}");
        assert!(rule.text().ends_with('.') && !rule.text().contains('|'), "{rule:?}");
        let is_reason = |text: &str| text.starts_with("types: ") || text.starts_with("provider: ");
        assert!(rule.exemption().is_none_or(is_reason), "{rule:?}");
    }
}
