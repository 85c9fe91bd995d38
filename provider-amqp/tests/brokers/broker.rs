//! One broker for all cases. Restarting takes seconds, so the cases that want that share it: it
//! happens once no case is running, since all have ended or are waiting for one.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../interop/amqp/broker.sh");
/// Long enough for a thread whose case has ended to begin the next.
const LULL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Stop,
    Kill,
}

pub(crate) struct Broker {
    kind: String,
    directory: TempDir,
    pub(crate) port: u16,
    /// A case holds one while it runs, and a restart takes them all.
    turns: Arc<Semaphore>,
    cases_at_once: u32,
    waiting: Mutex<Vec<(Ending, oneshot::Sender<()>)>>,
}

fn script(arguments: &[&str]) -> String {
    let output = Command::new(SCRIPT).args(arguments).output().unwrap();
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Broker {
    pub(crate) fn start(kind: String) -> Arc<Self> {
        script(&["install", &kind]);
        let (directory, port) =
            (TempDir::new().unwrap(), script(&["port"]).trim().parse().unwrap());
        // On a lone RabbitMQ node, most of a case's time is the wait after it has made a queue.
        let cases_at_once = if kind == "rabbitmq" { 40 } else { 8 };
        let turns = Arc::new(Semaphore::new(cases_at_once as usize));
        let broker = Arc::new(Self {
            kind,
            directory,
            port,
            turns,
            cases_at_once,
            waiting: Mutex::default(),
        });
        broker.launch();
        let restarter = Arc::downgrade(&broker);
        std::thread::spawn(move || {
            while restarter.upgrade().map(|broker| broker.restart_in_a_lull()).is_some() {}
        });
        broker
    }

    fn end(&self, ending: Ending) {
        script(&[
            if ending == Ending::Kill { "kill" } else { "stop" },
            self.directory.path().to_str().unwrap(),
        ]);
    }

    fn launch(&self) {
        script(&[
            "start",
            &self.kind,
            self.directory.path().to_str().unwrap(),
            &self.port.to_string(),
        ]);
    }

    pub(crate) fn stop(&self) {
        // A case that ran out of time may have left a restart under way.
        self.waiting.lock().clear();
        while self.turns.try_acquire_many(self.cases_at_once).map(|all| all.forget()).is_err() {
            std::thread::sleep(LULL);
        }
        self.end(Ending::Kill);
        std::fs::remove_dir_all(self.directory.path()).unwrap();
    }

    pub(crate) async fn turn(&self) -> OwnedSemaphorePermit {
        self.turns.clone().acquire_owned().await.unwrap()
    }

    /// Ends once the broker has ended in this way, and is up again. Hold no turn meanwhile.
    pub(crate) async fn restart(&self, ending: Ending) {
        let (done, restarted) = oneshot::channel();
        self.waiting.lock().push((ending, done));
        restarted.await.unwrap();
    }

    fn restart_in_a_lull(&self) {
        let was_idle = self.turns.available_permits() == self.cases_at_once as usize;
        std::thread::sleep(LULL);
        let Some(_all) = self.turns.try_acquire_many(self.cases_at_once).ok().filter(|_| was_idle)
        else {
            return;
        };
        // A kill comes first, since an orderly stop would save what it is meant to lose.
        for ending in [Ending::Kill, Ending::Stop] {
            let served: Vec<_> =
                self.waiting.lock().extract_if(.., |(wanted, _)| *wanted == ending).collect();
            if !served.is_empty() {
                self.end(ending);
                self.launch();
                return served.into_iter().for_each(|(_, done)| done.send(()).unwrap_or_default());
            }
        }
    }
}
