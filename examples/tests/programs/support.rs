//! Starting programs, and waiting for what they say.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use tempfile::TempDir;

/// Only a test that has failed waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// One program, and an empty directory to run it in.
pub(crate) struct Shell {
    program: &'static str,
    pub(crate) directory: TempDir,
}

impl Shell {
    pub(crate) fn new(program: &'static str) -> Self {
        Self { program, directory: TempDir::new().unwrap() }
    }

    pub(crate) fn start(&self, arguments: &[&str]) -> Process {
        let mut child = Command::new(self.program)
            .args(arguments)
            .current_dir(&self.directory)
            .env_remove("JMS_URL")
            .env("HOME", self.directory.path())
            .env("RUST_BACKTRACE", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        Process { child, stdout: Lines::of(stdout), stderr: Lines::of(stderr) }
    }
}

pub(crate) struct Lines {
    coming: Receiver<String>,
    seen: String,
}

impl Lines {
    fn of(pipe: impl Read + Send + 'static) -> Self {
        let (sender, coming) = mpsc::channel();
        let mut lines = BufReader::new(pipe).lines().map_while(Result::ok);
        std::thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        Self { coming, seen: String::new() }
    }

    #[track_caller]
    fn next(&mut self) -> Option<String> {
        let line = match self.coming.recv_timeout(PATIENCE) {
            Err(RecvTimeoutError::Timeout) => panic!("nothing came after:\n{}", self.seen),
            line => line.ok()?,
        };
        self.seen.extend([&line, "\n"]);
        Some(line)
    }

    /// Skips to a line that has `text`, and gives what follows that.
    #[track_caller]
    pub(crate) fn after(&mut self, text: &str) -> String {
        while let Some(line) = self.next() {
            if let Some((_, rest)) = line.split_once(text) {
                return rest.to_owned();
            }
        }
        panic!("no {text:?} in:\n{}", self.seen);
    }

    #[track_caller]
    fn all(&mut self) -> String {
        while self.next().is_some() {}
        std::mem::take(&mut self.seen)
    }
}

/// Dropping it kills it.
pub(crate) struct Process {
    child: Child,
    pub(crate) stdout: Lines,
    pub(crate) stderr: Lines,
}

impl Process {
    #[track_caller]
    pub(crate) fn when_ready(mut self) -> Self {
        self.stderr.after("ready");
        self
    }

    /// Also gives the URL that it serves.
    #[track_caller]
    pub(crate) fn when_serving(mut self) -> (Self, String) {
        let url = self.stderr.after("ready at ");
        assert!(url.starts_with("http://127.0.0.1:"), "{url}");
        (self, url)
    }

    pub(crate) fn type_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub(crate) fn end_input(&mut self) {
        self.child.stdin = None;
    }

    /// Waits for a clean exit, and gives all of standard output.
    #[track_caller]
    pub(crate) fn succeeds(mut self) -> String {
        let said = self.stderr.all();
        assert_eq!(self.child.wait().unwrap().code(), Some(0), "{said}");
        self.stdout.all()
    }

    /// Waits for an error that mentions `cause`, and gives all of standard output.
    #[track_caller]
    pub(crate) fn fails(mut self, cause: &str) -> String {
        let said = self.stderr.all();
        assert!(matches!(self.child.wait().unwrap().code(), Some(1 | 2)), "{said}");
        assert!(said.contains(cause), "no {cause:?} in:\n{said}");
        assert!(!said.contains("backtrace"), "{said}");
        self.stdout.all()
    }

    /// Sends SIGTERM, waits for a clean exit, and gives all of standard output.
    #[track_caller]
    pub(crate) fn stop(mut self) -> String {
        if cfg!(not(unix)) {
            self.child.kill().unwrap();
            return self.stdout.all();
        }
        let kill = format!("kill -s TERM {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        self.succeeds()
    }

    /// Sends SIGKILL to a process that must still be running.
    #[track_caller]
    pub(crate) fn kill(mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "{}", self.stderr.all());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// The `HOST:PORT` of an `http://` URL.
pub(crate) fn authority(url: &str) -> &str {
    url.split('/').nth(2).unwrap()
}

/// A SOAP server in front of an empty provider, and its `soap://` URL.
pub(crate) fn soap_server() -> (Process, String) {
    let shell = Shell::new(env!("CARGO_BIN_EXE_counter"));
    let (server, url) =
        shell.start(&["service", "--url", "mem://", "--listen", "127.0.0.1:0"]).when_serving();
    (server, format!("soap://{}", authority(&url)))
}
