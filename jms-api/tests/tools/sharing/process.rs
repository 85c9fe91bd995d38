//! Another process, which opens a URL and does as it is told.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, io};

use jms_api::prelude::*;
use jms_api::{Result, file_url};
use tempfile::TempDir;

use super::{connect, drain, queue, send};

/// Makes the test below the other process.
const URL: &str = "JMS_SHARING_URL";
const TEST: &str = "sharing::process::an_owner_with_no_runtime_serves_another_process";
const REPORT: &str = "report: ";

/// Dropping it kills it.
pub(super) struct Process {
    child: Child,
    reports: BufReader<ChildStdout>,
}

impl Process {
    pub(super) fn command(url: &str) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", TEST, "--nocapture"]).env(URL, url);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command
    }

    /// Its first report is `open`, or the error.
    pub(super) fn start(command: &mut Command) -> io::Result<Self> {
        let mut child = command.spawn()?;
        Ok(Self { reports: BufReader::new(child.stdout.take().unwrap()), child })
    }

    pub(super) fn open(url: &str) -> Self {
        let mut process = Self::start(&mut Self::command(url)).unwrap();
        assert_eq!(process.report(), "open");
        process
    }

    pub(super) fn report(&mut self) -> String {
        let mut lines = (&mut self.reports).lines().map(io::Result::unwrap);
        lines.find_map(|line| Some(line.split_once(REPORT)?.1.to_owned())).unwrap()
    }

    pub(super) fn tell(&mut self, order: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{order}").unwrap();
    }

    pub(super) fn ask(&mut self, order: &str) -> String {
        self.tell(order);
        self.report()
    }

    pub(super) fn close(mut self) {
        assert_eq!(self.ask("close"), "closed");
    }

    /// Returns once every thread has stopped.
    pub(super) fn stop(&self) {
        self.signal("STOP");
        let threads = format!("/proc/{}/task", self.child.id());
        let is_running = |thread: std::fs::DirEntry| {
            let status = std::fs::read_to_string(thread.path().join("status"));
            status.is_ok_and(|status| !status.contains("(stopped)"))
        };
        while std::fs::read_dir(&threads).into_iter().flatten().flatten().any(is_running) {
            std::thread::yield_now();
        }
    }

    pub(super) fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

/// As an error names it.
impl std::fmt::Display for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "process {}", self.child.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Between calls there is no runtime.
fn run<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(work)
}

fn report(outcome: Result<String>) {
    println!("{REPORT}{}", outcome.unwrap_or_else(|error| format!("{error:?}")));
}

fn obey(url: &str) {
    let connection = match run(jms_api::connect(url)) {
        Ok(connection) => connection,
        Err(error) => return report(Err(error)),
    };
    let mut session = run(connection.create_session(AckMode::Client)).unwrap();
    report(Ok("open".into()));
    for order in io::stdin().lines().map(io::Result::unwrap) {
        report(run(async {
            match order.split(' ').collect::<Vec<_>>()[..] {
                ["send", destination, text] => {
                    let producer = session.create_producer(&destination.parse()?).await?;
                    producer.send(Message::text(text)).await.map(|_| "sent".into())
                }
                ["hold"] => {
                    let mut consumer = session.create_consumer(queue().into()).await?;
                    Ok(consumer.receive().await?.unwrap().text()?.to_owned())
                }
                ["acknowledge"] => session.acknowledge().await.map(|()| "acknowledged".into()),
                ["use-up-descriptors"] => {
                    rlimit::Resource::NOFILE.set(64, 64).unwrap();
                    std::iter::from_fn(|| File::open("/dev/null").ok()).for_each(std::mem::forget);
                    Ok("used up".into())
                }
                ["temporary"] => Ok(session.create_temporary_queue().await?.to_string()),
                ["close"] => connection.close().await.map(|()| "closed".into()),
                _ => panic!("{order:?} is no order"),
            }
        }));
    }
}

#[test]
fn an_owner_with_no_runtime_serves_another_process() {
    if let Ok(url) = env::var(URL) {
        return obey(&url);
    }
    let directory = TempDir::new().unwrap();
    let mut owner = Process::open(&file_url(&directory));
    assert_eq!(owner.ask("send q there"), "sent");
    let client = run(connect(&file_url(&directory)));
    assert_eq!(run(drain(&*client)), ["there"]);
    run(send(&*client, "back"));
    assert_eq!(owner.ask("hold"), "back");
}
