//! `jms selector`.

use crate::support::{Shell, json_lines};

#[test]
fn every_case_of_the_corpus_gets_its_answer() {
    for corpus in [
        include_str!("../../../jms-core/tests/selectors/agreed.jsonl"),
        include_str!("../../../jms-core/tests/selectors/spec-only.jsonl"),
    ] {
        let answers = Shell::new().feed("selector --jsonl", corpus).ok();
        let cases = json_lines(corpus);
        assert_eq!(answers.lines().count(), cases.len());
        for (answer, case) in answers.lines().zip(cases) {
            assert_eq!(case["expect"], answer, "{case}");
        }
    }
}

#[test]
fn one_selector_is_checked_or_tried_without_a_store() {
    let shell = Shell::new();
    assert_eq!(shell.run(r#"selector "-n < 2""#).ok(), "valid\n");
    assert_eq!(shell.run(r#"selector "n > 2" --property n:int=3"#).ok(), "match\n");
    assert_eq!(shell.run(r#"selector --property n=3 "n > 2""#).ok(), "no-match\n");
    assert_eq!(shell.run(r#"selector "n >""#).exits(2, &["column 4", "expected"]), "invalid\n");
    assert!(!shell.path("jms-data").exists());
}

#[test]
fn answers_come_line_by_line_until_one_is_malformed() {
    let shell = Shell::new();
    let mut selector = shell.start("selector --jsonl --property n:int=1");
    selector.write("{\"selector\": \"n = 1\", \"properties\": {\"n\": 2}}\n");
    assert_eq!(selector.read_lines(1), "match\n");
    selector.write("{\"selector\": \"(\"}\n{\"text\": \"x\"}\n");
    let mentions = ["line 2: ", "line 3: there is no \"selector\""];
    assert_eq!(selector.finish().exits(2, &mentions), "invalid\n");
}
