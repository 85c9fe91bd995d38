//! `bench`. These check that workloads run and verify, and time nothing.

use crate::support::{Shell, json_lines};

#[test]
fn every_workload_reports_and_leaves_nothing_behind() {
    let shell = Shell::new();
    let workloads = "queue listener container relay batch competing individual grouped expiring \
                     latency fanout selectors ranges request durable-1 durable-16 durable-tx \
                     startup fill drain fill-keyed cancel compaction idle";
    let plain = workloads.split_whitespace().map(|workload| (workload, "--subscribers 20"));
    let others = [
        ("container", "--persistent"),
        ("latency", "--persistent --rate 500"),
        ("queue", "--second-process"),
        ("fill-topic", "--url file:history?retain=7d"),
        ("replay", "--url file:history"),
    ];
    for (workload, options) in plain.chain(others) {
        let options = format!("--json --seconds 0.05 --count 3000 --size 40 {options}");
        let report = &json_lines(&shell.run(&format!("bench {workload} {options}")).ok())[0];
        assert_eq!(report["workload"], workload);
        let figure = |name: &str| report[name].as_f64().unwrap();
        assert_eq!(figure("messages") > 0.0, workload != "idle", "{report}");
        assert!(figure("messages_per_second") >= 0.0 && figure("p50_us") <= figure("p99_us"));
    }
    shell.run("unsubscribe bench.idle").ok();
    assert!(shell.run("check").ok().contains("total: 0 messages"));
}

#[test]
fn a_lost_or_repeated_message_fails_the_run() {
    let shell = Shell::new();
    shell.run("bench fill --count 3").ok();
    shell.run("bench fill --count 3 --first 4").ok();
    shell.run("bench drain --count 6").exits(1, &["lost", "number 4 came, and 3 was due"]);
    shell.run("bench drain --count 1 --first 1").exits(1, &["repeated"]);
    let dropping = "--url mem://?max-messages=1&overflow=drop-oldest";
    shell.run(&format!("bench durable-tx {dropping}")).exits(1, &["lost"]);
}

#[test]
fn arguments_that_cannot_work_are_refused() {
    let shell = Shell::new();
    for (arguments, mention) in [
        ("queue --size 7", "--size"),
        ("queue --size 99999999999", "--size"),
        ("queue --size 1GiB", "from 8 to"),
        ("queue --seconds 0", "positive"),
        ("queue --seconds NaN", "positive"),
        ("fanout --subscribers 0", "--consumers"),
        ("queue --second-process --url mem://", "file:PATH"),
        ("fill-topic", "retain=7d"),
        ("sprint", "durable-tx"),
    ] {
        shell.run(&format!("bench {arguments}")).exits(2, &[mention]);
    }
}
