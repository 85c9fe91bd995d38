//! Running `jms` in a directory of its own.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};
use std::thread;

use serde_json::Value as Json;
use tempfile::TempDir;

/// A working directory, in which the default URL names a store of the test's own.
pub(crate) struct Shell(TempDir);

impl Shell {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Splits `arguments` at blanks, except between double quotes.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_jms"));
        for (index, part) in arguments.split('"').enumerate() {
            if index % 2 == 0 {
                command.args(part.split_whitespace());
            } else {
                command.arg(part);
            }
        }
        command.current_dir(self.0.path()).env("HOME", self.0.path());
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"JMS_") {
                command.env_remove(name);
            }
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn run(&self, arguments: &str) -> Outcome {
        self.feed(arguments, "")
    }

    pub(crate) fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Outcome {
        Outcome::of(&mut self.command(arguments), input.as_ref())
    }

    pub(crate) fn start(&self, arguments: &str) -> Running {
        let mut child = self.command(arguments).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let stderr = BufReader::new(child.stderr.take().unwrap());
        Running { child, stdout: Some(stdout), stderr }
    }

    /// Consumes what a queue or a subscription holds, and gives the bodies.
    pub(crate) fn drain(&self, source: &str) -> String {
        self.run(&format!("receive {source} --idle 0s")).ok()
    }

    pub(crate) fn drain_json(&self, source: &str) -> Vec<Json> {
        json_lines(&self.drain(&format!("{source} --jsonl")))
    }
}

pub(crate) fn json_lines(text: &str) -> Vec<Json> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The lines `0` to `count - 1`.
pub(crate) fn numbered(count: usize) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}

pub(crate) struct Outcome {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Outcome {
    pub(crate) fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child = command.spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let output = thread::scope(|scope| {
            // A command that fails need not read all of its input.
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap()
        });
        let stderr = String::from_utf8(output.stderr).unwrap();
        Self { code: output.status.code(), stdout: output.stdout, stderr }
    }

    /// Asserts success, and gives standard output.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        self.exits(0, &[])
    }

    /// Asserts the exit code and what standard error mentions, and gives standard output.
    #[track_caller]
    pub(crate) fn exits(self, code: i32, mentions: &[&str]) -> String {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        for mention in mentions {
            assert!(self.stderr.contains(mention), "no {mention:?} in {}", self.stderr);
        }
        String::from_utf8(self.stdout).unwrap()
    }
}

/// A command that is under way, with its standard input open. Dropping it kills it.
pub(crate) struct Running {
    pub(crate) child: Child,
    pub(crate) stdout: Option<BufReader<ChildStdout>>,
    stderr: BufReader<ChildStderr>,
}

impl Running {
    pub(crate) fn when_ready(mut self) -> Self {
        let mut line = String::new();
        self.stderr.read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n");
        self
    }

    /// Reads standard error up to a line that mentions this.
    pub(crate) fn await_mention(&mut self, mention: &str) {
        let mut said = String::new();
        while !said.contains(mention) {
            assert_ne!(self.stderr.read_line(&mut said).unwrap(), 0, "no {mention:?} in {said}");
        }
    }

    pub(crate) fn write(&mut self, input: &str) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    }

    pub(crate) fn read_lines(&mut self, count: usize) -> String {
        let mut lines = String::new();
        for _ in 0..count {
            assert_ne!(self.stdout.as_mut().unwrap().read_line(&mut lines).unwrap(), 0);
        }
        lines
    }

    #[cfg(unix)]
    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Returns once every thread has stopped, where the system tells.
    #[cfg(unix)]
    pub(crate) fn stop(&self) {
        self.signal("STOP");
        let threads = format!("/proc/{}/task", self.child.id());
        let runs = |thread: std::fs::DirEntry| {
            let status = std::fs::read_to_string(thread.path().join("status"));
            status.is_ok_and(|status| !status.contains("(stopped)"))
        };
        while std::fs::read_dir(&threads).into_iter().flatten().flatten().any(runs) {
            thread::yield_now();
        }
    }

    /// Reads the rest of the output and waits for the end, without closing standard input.
    pub(crate) fn finish(mut self) -> Outcome {
        let _open = self.child.stdin.take();
        let (mut stdout, mut stderr) = (Vec::new(), String::new());
        if let Some(pipe) = &mut self.stdout {
            pipe.read_to_end(&mut stdout).unwrap();
        }
        let code = self.child.wait().unwrap().code();
        self.stderr.read_to_string(&mut stderr).unwrap();
        Outcome { code, stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
