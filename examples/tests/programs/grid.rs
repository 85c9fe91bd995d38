//! Grid arithmetic, in each of its styles.

use crate::support::{Process, Shell, authority};

struct Grid {
    service: Process,
    style: &'static str,
    /// The style `jms` has none, and its processes share the default directory.
    address: String,
    shell: Shell,
}

impl Grid {
    fn new(style: &'static str, more: &[&str]) -> Self {
        let shell = Shell::new(env!("CARGO_BIN_EXE_grid"));
        let service = ["--style", style, "--address", "127.0.0.1:0", "service"];
        let mut service = shell.start(&[&service, more].concat());
        let ready = service.stderr.after("ready");
        let address = if style == "jms" { "" } else { authority(&ready) }.to_owned();
        Self { service, style, address, shell }
    }

    fn start(&self, role: &[&str]) -> Process {
        self.shell.start(&[&["--style", self.style, "--address", &self.address], role].concat())
    }

    fn worker(&self, arguments: &[&str]) -> Process {
        self.start(&[&["worker"], arguments].concat()).when_ready()
    }

    fn eval(&self, expression: &str) -> Process {
        self.start(&["eval", expression])
    }
}

fn evaluates(style: &'static str) {
    let grid = Grid::new(style, &[]);
    let mut multiplier = grid.worker(&["multiply"]);
    // The quotient has been handed out by the time the product is, and its worker comes later.
    let early = grid.eval("9 / 3 + 2 * 5");
    multiplier.stderr.after("working on 2 * 5");
    let divider = grid.worker(&["divide"]);
    assert_eq!(early.succeeds(), "13\n");

    let cases = [
        ("2 + 3 * 4 - 10 / 5".into(), 12),
        ("-(1 + 2) * (8 - 3) / 2".into(), -7),
        ("100 / 10 / 5 - 1 - 1".into(), 0),
        (["2*3"; 125].join("+"), 750),
        (format!("{}7", "-".repeat(499)), -7),
        (format!("{}7{}", "(".repeat(249), ")".repeat(249)), 7),
    ];
    for (running, value) in cases.map(|(text, value): (String, _)| (grid.eval(&text), value)) {
        assert_eq!(running.succeeds(), format!("{value}\n"));
    }
    for (expression, cause) in [
        ("1 + 6 / (2 - 2)", "6 / 0 divides by zero"),
        ("4294967296 * 4294967296", "4294967296 * 4294967296 overflows"),
        ("9223372036854775807 + 1", "9223372036854775807 + 1 overflows"),
        ("(-9223372036854775807 - 1) / -1", "-9223372036854775808 / -1 overflows"),
    ] {
        assert_eq!(grid.eval(expression).fails(cause), "");
    }
    for process in [multiplier, divider, grid.service] {
        process.stop();
    }
}

fn outlives_killed_workers(style: &'static str) {
    let grid = Grid::new(style, &[]);
    let stuck = ["multiply", "divide"].map(|one| grid.worker(&[one, "--delay", "1h"]));
    let running = grid.eval("(6 * 7 + 8) / 5 - 3 * 1");
    let mut successors = Vec::new();
    for (operation, mut worker) in ["multiply", "divide"].into_iter().zip(stuck) {
        // It has begun, and cannot finish within the hour.
        let held = worker.stderr.after("working on ");
        worker.kill();
        let mut successor = grid.start(&["worker", operation]);
        // Over JMS the task must come by redelivery, and not because the service has asked again.
        let doing = if style == "jms" { "taking over" } else { "working on" };
        successor.stderr.after(&format!("{doing} {held}"));
        successors.push(successor);
    }
    assert_eq!(running.succeeds(), "7\n");
}

fn says_that_workers_are_missing(style: &'static str) {
    let grid = Grid::new(style, &["--timeout", "100ms"]);
    grid.eval("6 * 7").fails("start a worker");
}

macro_rules! in_style {
    ($($style:ident),*) => {$(
        mod $style {
            #[test]
            fn evaluates() {
                super::evaluates(stringify!($style));
            }

            #[test]
            fn outlives_killed_workers() {
                super::outlives_killed_workers(stringify!($style));
            }

            #[test]
            fn says_that_workers_are_missing() {
                super::says_that_workers_are_missing(stringify!($style));
            }
        }
    )*};
}

in_style!(jms, pfjm, properties);

#[test]
fn a_second_worker_finishes_what_a_killed_one_held() {
    for style in ["jms", "pfjm", "properties"] {
        let grid = Grid::new(style, &[]);
        let mut stuck = grid.worker(&["multiply", "--delay", "1h"]);
        let running = grid.eval("6 * 7");
        stuck.stderr.after("working on 6 * 7");
        let _second = grid.worker(&["multiply", "--name", "second"]);
        stuck.kill();
        assert_eq!(running.succeeds(), "42\n");
    }
}

#[test]
fn the_killed_worker_may_be_the_process_that_owns_the_directory() {
    let shell = Shell::new(env!("CARGO_BIN_EXE_grid"));
    let mut owner = shell.start(&["worker", "multiply", "--delay", "1h"]).when_ready();
    let _service = shell.start(&["service"]).when_ready();
    let running = shell.start(&["eval", "6 * 7 + 1"]);
    owner.stderr.after("working on 6 * 7");
    let _second = shell.start(&["worker", "multiply"]).when_ready();
    owner.kill();
    assert_eq!(running.succeeds(), "43\n");
}

#[test]
fn a_pfjm_worker_that_is_replaced_says_so() {
    let grid = Grid::new("pfjm", &[]);
    let (first, _second) = (grid.worker(&["divide"]), grid.worker(&["divide"]));
    first.fails("give a --name");
}

#[test]
fn a_malformed_expression_is_refused_with_its_column() {
    let shell = Shell::new(env!("CARGO_BIN_EXE_grid"));
    for (expression, cause) in [
        ("", "expected a whole number or `(` at column 1, and found the end"),
        ("2 * * 3", "at column 5, and found '*'"),
        ("(1 + 2", "expected an operator or `)` at column 7"),
        ("1 2", "expected an operator at column 3, and found '2'"),
        ("1.5 × 2", "at column 2, and found '.'"),
        ("99999999999999999999", "99999999999999999999 overflows"),
        (&"(".repeat(501), "longer than 500 bytes"),
    ] {
        shell.start(&["eval", expression]).fails(cause);
    }
}
