//! The `Selector` type, and the answers that the specification leaves open.

use jms_core::{ReceivedMessage, Selector};

use crate::{selects, truth, with_a};

#[test]
fn blank_text_selects_everything() {
    for text in ["", " \t\r\n\x0C"] {
        let selector = Selector::parse(text).unwrap();
        assert!(selector.selects_all() && selector.matches(&with_a(1)));
        assert_eq!(selector.as_str(), text);
    }
    assert!(!Selector::parse("TRUE").unwrap().selects_all());
}

#[test]
fn a_selector_shows_and_travels_as_its_text() {
    fn shareable(_: &(impl Send + Sync)) {}
    let selector: Selector = "a = 1".parse().unwrap();
    shareable(&selector);
    assert_eq!(format!("{selector} {selector:?}"), "a = 1 Selector(\"a = 1\")");
    assert_eq!(serde_json::to_string(&selector).unwrap(), "\"a = 1\"");
    assert_eq!(serde_json::from_str::<Selector>("\"a = 1\"").unwrap(), selector);
    assert!(serde_json::from_str::<Selector>("\"a =\"").is_err());
}

#[test]
fn the_lowest_integers_wrap() {
    assert!(selects("a / -1 = a AND -a = a AND a = -2147483648", &with_a(i32::MIN)));
    assert!(selects("a / -1 = a AND -a = a AND a = -9223372036854775808", &with_a(i64::MIN)));
}

#[test]
fn literals_have_the_documented_value_and_width() {
    for condition in [
        "2147483647 + 1 < 0",
        "2147483648 + 1 > 0",
        "-2147483648 - 1 > 0",
        "0xFFFFFFFF = 4294967295",
        "0xFFFFFFFFFFFFFFFF = -1",
        "010 = 8 AND 010.0 = 10 AND 09f = 9",
        "0.1f <> 0.1 AND 1.e1 = 10",
        "- - -1 = -1 AND -+1 = -1 AND -(-1) = 1",
        "a=1AND 2=2",
        "(a = 1) = TRUE",
        "(a) IS NOT NULL",
    ] {
        assert!(selects(condition, &with_a(1)), "{condition}");
    }
}

#[test]
fn nan_and_zero_compare_as_in_java() {
    assert!(selects("a = 0 AND NOT a < 0", &with_a(-0.0)));
    let nan = with_a(f64::NAN);
    assert_eq!(truth("a <> a", &nan), Some(true));
    for condition in ["a = a", "a <= 0", "a > 0", "a BETWEEN 0 AND 1", "a NOT BETWEEN 0 AND 1"] {
        assert_eq!(truth(condition, &nan), Some(false), "{condition}");
    }
}

#[test]
fn a_value_of_the_wrong_type_is_false_in_a_test_and_unknown_elsewhere() {
    for condition in ["a IN ('1')", "a NOT IN ('1')", "a LIKE '%'", "a NOT LIKE 'x'"] {
        assert_eq!(truth(condition, &with_a(1)), Some(false), "{condition}");
    }
    for condition in ["a <> 1", "a >= a", "a NOT BETWEEN 5 AND 6"] {
        assert_eq!(truth(condition, &with_a("1")), Some(false), "{condition}");
    }
    for condition in ["a", "a + 0 = 1", "+a = a", "- -a = a", "(NOT NOT a) = a"] {
        assert_eq!(truth(condition, &with_a("1")), None, "{condition}");
    }
}

#[test]
fn properties_set_on_receipt_are_null() {
    let received = ReceivedMessage::new(with_a(1), 2);
    assert!(selects("JMSXDeliveryCount IS NULL AND JMSXRcvTimestamp IS NULL", received.envelope()));
}

#[test]
fn a_message_id_compares_as_its_text() {
    let envelope = with_a(1);
    assert!(selects(&format!("JMSMessageID = '{}'", envelope.headers().message_id), &envelope));
}
