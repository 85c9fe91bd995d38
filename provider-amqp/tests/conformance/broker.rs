//! One broker for all cases. Restarting takes seconds, so the cases that want that share it: it
//! happens once every running case is waiting for one.

use std::collections::HashMap;
use std::process::Command;
use std::thread::{self, ThreadId};

use parking_lot::{Condvar, Mutex};
use tempfile::TempDir;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../interop/amqp/broker.sh");

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Stop,
    Kill,
}

pub(crate) struct Broker {
    kind: String,
    directory: TempDir,
    pub(crate) port: u16,
    cases: Mutex<Cases>,
    changed: Condvar,
}

/// A case runs on a thread of its own, and may have several fixtures.
#[derive(Default)]
struct Cases {
    fixtures: HashMap<ThreadId, usize>,
    waiting: HashMap<ThreadId, Ending>,
}

fn script(arguments: &[&str]) -> String {
    let output = Command::new(SCRIPT).args(arguments).output().unwrap();
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Broker {
    pub(crate) fn start(kind: String) -> Self {
        script(&["install", &kind]);
        let (directory, port) =
            (TempDir::new().unwrap(), script(&["port"]).trim().parse().unwrap());
        let broker =
            Self { kind, directory, port, cases: Mutex::default(), changed: Condvar::new() };
        broker.launch();
        broker
    }

    fn path(&self) -> &str {
        self.directory.path().to_str().unwrap()
    }

    fn launch(&self) {
        script(&["start", &self.kind, self.path(), &self.port.to_string()]);
    }

    pub(crate) fn stop(&self) {
        script(&["kill", self.path()]);
    }

    /// Blocks while a restart is under way.
    pub(crate) fn enter(&self) -> ThreadId {
        *self.cases.lock().fixtures.entry(thread::current().id()).or_default() += 1;
        thread::current().id()
    }

    pub(crate) fn leave(&self, case: ThreadId) {
        let mut cases = self.cases.lock();
        cases.fixtures.entry(case).and_modify(|count| *count -= 1);
        cases.fixtures.retain(|_, count| *count > 0);
        self.changed.notify_all();
    }

    /// Blocks until the broker has ended in this way, and is up again.
    pub(crate) fn restart(&self, case: ThreadId, ending: Ending) {
        let mut cases = self.cases.lock();
        cases.waiting.insert(case, ending);
        while cases.waiting.contains_key(&case) {
            // Long enough for a thread whose case has ended to begin the next.
            let is_quiet = self
                .changed
                .wait_for(&mut cases, std::time::Duration::from_millis(200))
                .timed_out();
            if is_quiet
                && cases.waiting.contains_key(&case)
                && cases.waiting.len() >= cases.fixtures.len()
            {
                // A kill comes first, since an orderly stop would save what it is meant to lose.
                let next = if cases.waiting.values().any(|one| *one == Ending::Kill) {
                    Ending::Kill
                } else {
                    Ending::Stop
                };
                script(&[if next == Ending::Kill { "kill" } else { "stop" }, self.path()]);
                self.launch();
                cases.waiting.retain(|_, wanted| *wanted != next);
                self.changed.notify_all();
            }
        }
    }
}
