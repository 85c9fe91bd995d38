//! `conformance`.

use crate::support::{Shell, json_lines};

#[test]
fn every_case_gets_a_line_and_real_data_is_untouched() {
    let shell = Shell::new();
    shell.run("send orders kept").ok();
    let lines = json_lines(&shell.run("conformance --json").exits(0, &["0 failed"]));
    let cases = jms_conformance::cases();
    assert_eq!(lines.len(), cases.len());
    for (line, case) in lines.iter().zip(&cases) {
        assert_eq!(line["case"], case.name());
        assert_eq!(line["rules"], serde_json::json!(case.rules()));
        match line["reason"].as_str() {
            Some(reason) => assert!(line["result"] == "skipped" && reason.contains("fixture")),
            None => assert_eq!(line["result"], "passed"),
        }
    }
    assert!(shell.run("check").ok().contains("total: 1 message, 0 keyed records"));
    assert_eq!(shell.drain("orders"), "kept\n");
}

#[test]
fn a_provider_that_breaks_a_rule_fails() {
    // Sends that should succeed find no room.
    let arguments = "conformance ordering:: --url mem://?max-messages=1&send-timeout=1ms";
    let table = Shell::new().run(arguments).exits(1, &["does not conform"]);
    assert!(table.lines().any(|row| row.starts_with("failed   ordering::")), "{table}");
}

#[test]
fn arguments_that_cannot_work_are_refused() {
    let shell = Shell::new();
    shell.run("conformance no-such-case").exits(2, &["no case"]);
    shell.run("conformance --client-id me").exits(2, &["client ids"]);
}
