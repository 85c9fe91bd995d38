//! Generated cases, answered both here and by libxml2. Set `JMS_XMLLINT` to run them.

use std::collections::HashSet;
use std::fmt::Write;
use std::fs::{self, File};
use std::process::Command;

use roxmltree::{Document, Node};

use super::generator::{Generator, Type};
use super::{PREFIXES, string, valid};

const SEED: u64 = 1;
const DOCUMENTS: usize = 60;
const CASES_PER_DOCUMENT: usize = 200;
/// The shell reads 400 bytes of an argument, and a probe adds some to the expression.
const MOST_EXPRESSION_BYTES: usize = 300;
/// The shell cuts a string off at 40 bytes.
const CHARACTERS_PER_PIECE: usize = 9;

/// Everything that the generator must come to write.
const VOCABULARY: &str = "ancestor:: ancestor-or-self:: attribute:: child:: descendant:: \
    descendant-or-self:: following:: following-sibling:: namespace:: parent:: preceding:: \
    preceding-sibling:: self:: node( text( comment( processing-instruction( last( position( count( \
    id( local-name( namespace-uri( name( string( concat( starts-with( contains( substring-before( \
    substring-after( substring( string-length( normalize-space( translate( boolean( not( true( \
    false( lang( number( sum( floor( ceiling( round(";

struct Probe {
    /// The `k` of the context element.
    context: String,
    text: String,
    ours: String,
    is_number: bool,
}

impl Probe {
    fn agrees(&self, theirs: &str) -> bool {
        // libxml2 writes 15 digits at most.
        let is_close = |ours: f64, theirs: f64| (ours - theirs).abs() <= ours.abs() * 1e-13;
        as_the_shell_prints(&self.ours) == theirs
            || self.is_number
                && matches!((self.ours.parse(), theirs.parse()), (Ok(a), Ok(b)) if is_close(a, b))
    }
}

fn as_the_shell_prints(text: &str) -> String {
    let printed = |byte: u8| match byte {
        b'\t' | b'\r' | b'\n' => " ".to_owned(),
        0x80.. => format!("#{byte:X}"),
        _ => char::from(byte).to_string(),
    };
    text.bytes().map(printed).collect()
}

/// Questions with short answers that together pin down the value of `text`.
fn probes(kind: Type, text: &str, context: Node<'_, '_>, holds: bool) -> Vec<Probe> {
    let probe = |text: String, is_number| Probe {
        context: context.attribute("k").unwrap().to_owned(),
        ours: string(&text, context),
        text,
        is_number,
    };
    let mut probes =
        vec![Probe { ours: holds.to_string(), ..probe(format!("boolean({text})"), false) }];
    let (numbers, strings): (&[&str], &[&str]) = match kind {
        Type::Boolean => (&[], &[]),
        // The reciprocal shows the sign of a zero.
        Type::Number => (&["#", "1 div (#)"], &[]),
        Type::String => (&[], &["#"]),
        Type::Nodes => (
            &["count(#)", "sum((#)/@k)", "sum((#)/../@k)"],
            &["#", "name(#)", "(#)[2]", "name((#)[last()])"],
        ),
    };
    probes.extend(numbers.iter().map(|shape| probe(shape.replace('#', text), true)));
    for whole in strings.iter().map(|shape| shape.replace('#', text)) {
        let length = string(&whole, context).chars().count();
        probes.extend((1..=length + 1).step_by(CHARACTERS_PER_PIECE).map(|start| {
            probe(format!("substring({whole}, {start}, {CHARACTERS_PER_PIECE})"), false)
        }));
    }
    probes
}

fn ask_xmllint(xml: &str, probes: &[Probe]) -> Vec<String> {
    // Loading again drops an index with which libxml2 puts mixed content out of order.
    let mut script = "load case.xml\n".to_owned();
    for (prefix, namespace) in PREFIXES {
        writeln!(script, "setns {prefix}={namespace}").unwrap();
    }
    for Probe { context, text, .. } in probes {
        writeln!(script, "cd //*[@k={context}]\nxpath string({text})").unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let script_path = folder.path().join("script");
    fs::write(&script_path, script).unwrap();
    // libxml2 keeps a CDATA section apart from the text around it.
    let plain = xml.replace("<![CDATA[", "").replace("]]>", "");
    fs::write(folder.path().join("case.xml"), plain).unwrap();
    let output = Command::new("xmllint")
        .args(["--nonet", "--shell", "case.xml"])
        .current_dir(&folder)
        .stdin(File::open(script_path).unwrap())
        .output()
        .expect("JMS_XMLLINT is set, so xmllint must be installed");
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && complaints.is_empty(), "{complaints}");
    let answers: Vec<String> = (String::from_utf8_lossy(&output.stdout).lines())
        .filter_map(|line| Some(line.split_once("Object is a string : ")?.1.to_owned()))
        .collect();
    assert_eq!(answers.len(), probes.len());
    answers
}

#[test]
fn xmllint_gives_the_same_answers() {
    if std::env::var_os("JMS_XMLLINT").is_none() {
        println!("skipped: set JMS_XMLLINT to compare XPath with xmllint");
        return;
    }
    let mut generator = Generator::new(SEED);
    let (mut cases, mut differences, mut asked) = (Vec::new(), Vec::new(), 0);
    for _ in 0..DOCUMENTS {
        let xml = generator.document();
        let document = Document::parse(&xml).unwrap();
        let elements: Vec<_> = document.descendants().filter(Node::is_element).collect();
        let (mut texts, mut questions) = (HashSet::new(), Vec::new());
        while texts.len() < CASES_PER_DOCUMENT {
            let (kind, text) = generator.expression();
            if text.len() <= MOST_EXPRESSION_BYTES && texts.insert(text.clone()) {
                let context = generator.pick(&elements);
                let holds = valid(&text).holds(context, u64::MAX).unwrap();
                questions.extend(probes(kind, &text, context, holds));
                cases.push((kind, text, holds));
            }
        }
        asked += questions.len();
        for (probe, theirs) in questions.iter().zip(ask_xmllint(&xml, &questions)) {
            if !probe.agrees(&theirs) {
                let Probe { context, text, ours, .. } = probe;
                differences.push(format!("{text} at k={context}: {ours:?}, not {theirs:?}\n{xml}"));
            }
        }
    }
    println!("{} cases, {asked} answers compared", cases.len());
    let shown = &differences[..differences.len().min(5)];
    assert!(shown.is_empty(), "{} differences:\n{}", differences.len(), shown.join("\n"));
    check_variety(&cases);
}

/// Agreement would mean little if nearly every answer were false or empty.
fn check_variety(cases: &[(Type, String, bool)]) {
    for (kind, name) in [
        (Type::Boolean, "booleans are true"),
        (Type::Number, "numbers are neither zero nor NaN"),
        (Type::String, "strings are not empty"),
        (Type::Nodes, "node-sets are not empty"),
    ] {
        let of_kind = || cases.iter().filter(|case| case.0 == kind);
        let (holding, all) = (of_kind().filter(|case| case.2).count(), of_kind().count());
        println!("{holding} of {all} {name}");
        assert!((all * 3 / 10..all * 8 / 10).contains(&holding), "{holding} of {all} {name}");
    }
    for word in VOCABULARY.split(' ') {
        let uses = cases.iter().filter(|case| case.1.contains(word)).count();
        assert!(uses >= 20, "{word} is in only {uses} cases");
    }
}
