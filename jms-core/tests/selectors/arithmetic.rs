//! Arithmetic, by the rules of the Java language.

use jms_core::backend::SelectorIndex;

use crate::{selects, truth, with_a};

#[test]
fn only_a_division_of_integers_by_zero_is_unknown() {
    for condition in ["a / 0 = 0", "a / 0L = 0", "a / (a - 1) <> 0", "a / 0 * 1.0 > 0"] {
        assert_eq!(truth(condition, &with_a(1)), None, "{condition}");
    }
    assert!(selects("a / 0 = 0 OR a = 1", &with_a(1)));
}

#[test]
fn a_floating_division_by_zero_is_an_infinity_or_nan() {
    for condition in [
        "a / 0.0 > 1e308",
        "a / -0f < -1e308",
        "a * 1.0 / 0 > 1e308",
        "a * 1f / -0 > 1e308",
        "-a / 0.0 = a / -0.0",
        "1 / (a / 0.0) = 0",
        "a / -(a - 1.0) < 0",
        "0.0 / 0 <> 0.0 / 0",
        "a / 0.0 - a / 0.0 <> 0",
        "a / 0.0 NOT BETWEEN 0 AND 1e308",
        "a BETWEEN -1 / 0.0 AND 1 / 0.0",
    ] {
        assert_eq!(truth(condition, &with_a(1)), Some(true), "{condition}");
    }
    for condition in ["0.0 / 0 = 0", "0f / 0 >= 0", "0 / 0.0 < 0", "a NOT BETWEEN 0.0 / 0 AND 1"] {
        assert_eq!(truth(condition, &with_a(1)), Some(false), "{condition}");
    }
}

#[test]
fn each_operation_is_done_in_the_wider_type_of_its_two_operands() {
    for condition in [
        "a + a = 254 AND -a - 2 = -129",
        "2147483647 + 1 + 0L = -2147483648 AND 2147483647 + 1L = 2147483648",
        "9223372036854775807 + 1 < 0 AND 9223372036854775807 + 1f > 0",
        "-7 / 2 = -3 AND 7 / 2 * 2.0 = 6 AND 7 / 2f = 3.5",
        "16777216f + 1 = 16777216 AND 16777216.0 + 1 = 16777217",
        "16777217 = 16777216f AND 16777217 <> 16777216.0",
        "9007199254740993 = 9007199254740992.0 AND 9007199254740993 <> 9007199254740992",
        "3e38f * 10 > 1e308 AND 3e38f * 10.0 < 1e308",
        "1e-45f / 4 = 0 AND 1e-45f / 4.0 > 0",
        "0.1f + 0.2f = 0.3f AND 0.1 + 0.2 <> 0.3",
    ] {
        assert!(selects(condition, &with_a(127_i8)), "{condition}");
    }
}

#[test]
fn the_index_treats_nan_infinities_and_zeros_as_evaluation_does() {
    let selectors = ["a = 0", "a = -0.0", "a <> 0", "a = 0.0 / 0", "a = 1 / 0.0", "a = a"];
    let mut index = SelectorIndex::default();
    selectors.iter().for_each(|text| index.insert(*text, Some(&text.parse().unwrap())));
    for (value, expected) in [
        (f64::NAN, &["a <> 0"][..]),
        (-0.0, &["a = -0.0", "a = 0", "a = a"]),
        (f64::INFINITY, &["a <> 0", "a = 1 / 0.0", "a = a"]),
    ] {
        for envelope in [with_a(value), with_a(value as f32)] {
            let mut found = Vec::new();
            index.for_each_match(&envelope, |text| found.push(text));
            found.sort_unstable();
            assert_eq!(found, expected, "{value}");
        }
    }
}
