//! The table of rules by provider, in a Markdown page. Each provider's run owns one column.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::Rule;
use crate::harness::{Case, Outcome};

const BEGIN: &str = "<!-- rules by provider: generated -->";
const END: &str = "<!-- end of rules by provider -->";
const FIXED_COLUMNS: [&str; 3] = ["Rule", "Level", "What holds"];
const UPDATE_VARIABLE: &str = "JMS_CONFORMANCE_UPDATE";

#[derive(Debug)]
pub(super) struct Column {
    pub(super) page: PathBuf,
    pub(super) provider: String,
}

impl Column {
    /// Compares the page with these results, or rewrites it if the environment says so.
    pub(super) fn check(&self, results: &[(&Case, &Outcome)]) -> Result<(), String> {
        let path = self.page.display();
        let page = std::fs::read_to_string(&self.page)
            .map_err(|error| format!("cannot read {path}: {error}"))?
            .replace("\r\n", "\n");
        let current = with_column(&page, &self.provider, results)
            .ok_or_else(|| format!("{path} has no table; add the lines {BEGIN} and {END}"))?;
        if current == page {
            Ok(())
        } else if std::env::var_os(UPDATE_VARIABLE).is_some() {
            std::fs::write(&self.page, current).map_err(|e| format!("cannot write {path}: {e}"))
        } else {
            let changed = current.lines().zip(page.lines()).find(|(new, old)| new != old);
            let (row, _) = changed.unwrap_or_default();
            Err(format!("{path} is stale at {row}; run this test again with {UPDATE_VARIABLE}=1"))
        }
    }
}

fn with_column(page: &str, provider: &str, results: &[(&Case, &Outcome)]) -> Option<String> {
    let (before, rest) = page.split_once(BEGIN)?;
    let (table, after) = rest.split_once(END)?;
    let mut rows = table.lines().filter(|line| line.starts_with('|')).map(cells);
    let mut header = rows.next().unwrap_or_else(|| FIXED_COLUMNS.to_vec());
    let old: HashMap<_, _> = rows.filter_map(|row| Some((*row.first()?, row))).collect();
    if !header.contains(&provider) {
        header.push(provider);
    }

    let mut table = format!("| {} |\n|{}\n", header.join(" | "), "---|".repeat(header.len()));
    for rule in crate::rules() {
        table += &format!("| {} | {} | {}", rule.id(), rule.level(), rule.text());
        table.extend(rule.exemption().map(|reason| format!(" (No case; {reason})")));
        for (place, name) in header.iter().enumerate().skip(FIXED_COLUMNS.len()) {
            let kept = old.get(rule.id()).and_then(|row| row.get(place)).unwrap_or(&"not run");
            table +=
                &format!(" | {}", if *name == provider { verdict(rule, results) } else { kept });
        }
        table += " |\n";
    }
    Some(format!("{before}{BEGIN}\n\n{table}\n{END}{after}"))
}

fn cells(row: &str) -> Vec<&str> {
    row.trim_matches('|').split('|').map(str::trim).collect()
}

fn verdict(rule: Rule, results: &[(&Case, &Outcome)]) -> &'static str {
    let of_rule = || results.iter().filter(|(case, _)| case.rules().contains(&rule.id()));
    let some = |label| of_rule().any(|(_, outcome)| outcome.label() == label);
    match (some("failed"), some("passed"), some("skipped")) {
        (true, _, _) => "**failed**",
        (_, true, false) => "passed",
        (_, true, true) => "partly",
        (_, false, true) => "skipped",
        (_, false, false) => "no case",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(page: &str, rule: &str) -> Vec<String> {
        let line = page.lines().find(|line| line.starts_with(&format!("| {rule} |"))).unwrap();
        cells(line)[FIXED_COLUMNS.len()..].iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_run_rewrites_its_own_column_and_nothing_else() {
        let case = |rules| Case::new("a", rules, async |_| Ok(()));
        let (both, second) = (case("HDR-1 HDR-2"), case("HDR-2 HDR-3"));
        let (skipped, failed) = (Outcome::Skipped(vec![]), Outcome::Failed("lost".into()));
        let mixed = [(&both, &Outcome::Passed), (&second, &skipped)];

        let page = with_column(&format!("above\n{BEGIN}\n{END}\nbelow"), "x", &mixed).unwrap();
        let page = with_column(&page, "y", &[(&both, &failed)]).unwrap();
        assert_eq!(row(&page, "HDR-1"), ["passed", "**failed**"]);
        assert_eq!(row(&page, "HDR-2"), ["partly", "**failed**"]);
        assert_eq!(row(&page, "HDR-3"), ["skipped", "no case"]);
        assert!(page.starts_with("above\n") && page.ends_with("\nbelow"));
        assert_eq!(with_column(&page, "x", &mixed).unwrap(), page);
        assert_ne!(with_column(&page, "y", &mixed).unwrap(), page);
    }
}
