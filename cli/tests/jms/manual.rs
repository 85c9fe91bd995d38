//! The manual's commands and flags. `CONTRIBUTING.md` says how to write a block that can be run.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, fs, thread};

use crate::support::{Outcome, Running, Shell};

/// The manual's own server and group. A test must not meet whoever else uses them.
const SERVER: &str = "127.0.0.1:8080";
const GROUP: &str = "239.255.77.1:7400";

/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// The name and text of each page.
fn pages() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = [root.join("docs"), root].into_iter().flat_map(|dir| dir.read_dir().unwrap());
    (files.map(Result::unwrap))
        .map(|file| (file.file_name().display().to_string(), file.path()))
        .filter(|(name, _)| name.ends_with(".md"))
        .map(|(name, path)| (name, fs::read_to_string(path).unwrap()))
        .collect()
}

struct Line<'a> {
    command: &'a str,
    words: Vec<String>,
    is_in_background: bool,
    prints: &'a str,
}

impl<'a> Line<'a> {
    fn parse(text: &'a str) -> Self {
        let (command, comment) = text.split_once(" # ").unwrap_or((text, ""));
        let is_in_background = command.trim_end().ends_with(" &");
        let command = command.trim_end_matches([' ', '&']);
        let words = shlex::split(command).expect(text);
        let prints = comment.strip_prefix("prints ").unwrap_or("");
        Self { command, words, is_in_background, prints }
    }

    fn runs_jms(&self) -> bool {
        self.command.starts_with("jms ") || self.command.contains("| jms ")
    }

    /// Whether it names nothing outside its folder, but for the manual's server and group.
    fn stays_here(&self) -> bool {
        let peer = format!("multicast://{GROUP}?dir=");
        let is_local = |word: &String| match word.strip_prefix(&peer) {
            Some(directory) => directory.chars().all(char::is_alphanumeric),
            None if word.ends_with(SERVER) => true,
            None => !word.contains(":/") && !word.starts_with(['/', '~']) && !word.contains(".."),
        };
        let listens_elsewhere = self.words.iter().any(|word| word == "serve")
            && !self.command.contains(&format!("--listen {SERVER}"));
        self.words.iter().all(is_local) && !listens_elsewhere
    }
}

/// The `sh` blocks that use `jms`, less the lines that install it.
fn scripts(page: &str) -> Vec<Vec<Line<'_>>> {
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let script = |block| {
        let lines = str::lines(block).filter(|line| !line.starts_with("cargo "));
        lines.map(Line::parse).collect::<Vec<_>>()
    };
    blocks.map(script).filter(|lines| lines.iter().any(Line::runs_jms)).collect()
}

/// Someone who types in one page's commands, in an empty folder.
struct Reader {
    shell: Shell,
    server: String,
    group: String,
}

impl Reader {
    fn new() -> Self {
        let [a, b, c, _] = getrandom::u32().unwrap().to_le_bytes();
        let group = format!("239.252.{a}.{b}:{}", 20_000 + u16::from(c));
        Self { shell: Shell::new(), server: "127.0.0.1:0".into(), group }
    }

    fn follow(&mut self, script: &[Line]) {
        let mut jobs = Vec::new();
        for line in script {
            if !line.stays_here() {
                self.only_parse(line);
            } else if line.is_in_background {
                jobs.push((line, self.start(line)));
            } else {
                check(line, self.run(line));
            }
        }
        for (line, job) in jobs {
            if !line.command.contains("--count") {
                job.signal("TERM");
            }
            let id = job.child.id();
            check(line, within_patience(id, || job.finish()));
        }
    }

    /// Later peers wait for the first, `a`, which a busy machine may not find in the usual time.
    fn adapted(&self, text: &str) -> String {
        let patient =
            format!("{}?require=a&linger=60s&peer-timeout=60s&stall-limit=60s&", self.group);
        text.replace(SERVER, &self.server)
            .replace(&format!("{GROUP}?dir=a"), &format!("{patient}name=a&dir=a"))
            .replace(&format!("{GROUP}?"), &patient)
    }

    fn start(&mut self, line: &Line) -> Running {
        let quoted = line.words[1..].iter().map(|word| format!("\"{}\" ", self.adapted(word)));
        let mut job = self.shell.start(&quoted.collect::<String>()).when_ready();
        if line.words.iter().any(|word| word == "serve") {
            self.server = job.read_lines(1).trim().trim_start_matches("http://").to_owned();
        }
        job
    }

    fn run(&self, line: &Line) -> Outcome {
        let programs = Path::new(env!("CARGO_BIN_EXE_jms")).parent().unwrap().to_owned();
        let path = env::var_os("PATH").unwrap();
        let path = env::join_paths([programs].into_iter().chain(env::split_paths(&path))).unwrap();
        let mut sh = Command::new("sh");
        sh.args(["-c", &format!("exec {}", self.adapted(line.command))]);
        sh.current_dir(self.shell.path(""))
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.shell.path(""));
        let child = sh.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let child = child.unwrap();
        let output = within_patience(child.id(), || child.wait_with_output().unwrap());
        let stderr = String::from_utf8(output.stderr).unwrap();
        Outcome { code: output.status.code(), stdout: output.stdout, stderr }
    }

    /// With a scheme that nothing opens, a command fails only after it has read its arguments.
    fn only_parse(&self, line: &Line) {
        if line.runs_jms() {
            let arguments = line.words.rsplit(|word| word == "jms").next().unwrap();
            let is_url = |word: &String| word.contains(":/") || word.starts_with("file:");
            let mut jms = self.shell.command("");
            jms.args(arguments.iter().map(|word| if is_url(word) { "unopened:" } else { word }));
            let outcome = Outcome::of(jms.env("JMS_URL", "unopened:"), b"");
            assert!(!outcome.stderr.contains("'--help'"), "{}: {}", line.command, outcome.stderr);
            outcome.exits(2, &["URL"]);
        }
    }
}

/// Kills the process if the wait for it does not end.
fn within_patience<T>(process: u32, wait: impl FnOnce() -> T) -> T {
    let (_waiting, ended) = mpsc::channel::<()>();
    thread::spawn(move || {
        if ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            Command::new("sh").args(["-c", &format!("kill -s KILL {process}")]).status().unwrap();
        }
    });
    wait()
}

fn check(Line { command, prints, .. }: &Line, outcome: Outcome) {
    assert_eq!(outcome.code, Some(0), "{command}: {}", outcome.stderr);
    let printed = outcome.ok();
    assert!(printed.contains(prints), "{command} prints no {prints:?}, but {printed:?}");
}

#[test]
fn the_manuals_commands_work() {
    let pages = pages();
    assert!(pages.iter().any(|(_, text)| !scripts(text).is_empty()));
    thread::scope(|scope| {
        for (name, text) in &pages {
            let read = || {
                let mut reader = Reader::new();
                scripts(text).iter().for_each(|script| reader.follow(script));
            };
            thread::Builder::new().name(name.clone()).spawn_scoped(scope, read).unwrap();
        }
    });
}

fn flags(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    let is_flag = |word: &&str| word.starts_with("--") && word.ends_with(char::is_alphabetic);
    words.filter(is_flag).map(String::from)
}

#[test]
fn the_manual_has_every_command_and_exactly_their_flags() {
    let reference = [
        "amqp-listener.md",
        "bridge.md",
        "cli.md",
        "directory.md",
        "operations.md",
        "soap.md",
        "users.md",
    ];
    let pages = pages().into_iter().filter(|(name, _)| reference.contains(&name.as_str()));
    let manual: String = pages.map(|(_, text)| text).collect();

    let shell = Shell::new();
    let (mut taken, mut commands) = (BTreeSet::new(), vec![String::new()]);
    while let Some(command) = commands.pop() {
        let command = command.trim_start();
        assert!(manual.contains(&format!("`{command}")), "the manual lacks {command}");
        let help = shell.run(&format!("{command} --help")).ok();
        taken.extend(flags(&help));
        let listed = help.split_once("Commands:\n").unwrap_or_default().1.lines();
        let names = listed.map_while(|line| line.split_whitespace().next());
        commands
            .extend(names.filter(|name| *name != "help").map(|name| format!("{command} {name}")));
    }

    let lines = manual.lines().filter(|line| !line.starts_with("cargo "));
    let listed: BTreeSet<_> = lines.flat_map(flags).collect();
    let missing: Vec<_> = taken.difference(&listed).collect();
    let stale: Vec<_> = listed.difference(&taken).collect();
    assert!(missing.is_empty() && stale.is_empty(), "missing: {missing:?}; stale: {stale:?}");
}
