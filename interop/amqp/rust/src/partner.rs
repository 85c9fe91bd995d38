//! A Java program, which carries out one command at a time.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use crate::Result;
use crate::brokers::{Broker, neighbour};

pub(crate) struct Partner {
    process: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Partner {
    /// `options` are the parameters of a Qpid JMS URL.
    pub(crate) fn start(broker: &Broker, options: &str) -> Result<Self> {
        let url = format!("amqp://127.0.0.1:{}?jms.requestTimeout=60000&{options}", broker.port);
        Self::of("qpid.Partner", &url)
    }

    /// The one that speaks AMQP 0-9-1.
    pub(crate) fn neighbour(broker: &Broker) -> Result<Self> {
        Self::of("qpid.Neighbour", &broker.url())
    }

    fn of(class: &str, url: &str) -> Result<Self> {
        let mut process = Command::new("java")
            .args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp"])
            .arg(neighbour("qpid/target/qpid.jar"))
            .args([class, url])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).ok_or("no pipes")?;
        Ok(Self { process, input, output: BufReader::new(output) })
    }

    pub(crate) fn ask(&mut self, command: &[&str]) -> Result<String> {
        writeln!(self.input, "{}", command.join("\t"))?;
        let mut answer = String::new();
        if self.output.read_line(&mut answer)? == 0 {
            return Err(format!("Java failed at {command:?}; its reason is above").into());
        }
        Ok(answer.trim_end().to_owned())
    }

    /// Has it close its connection.
    pub(crate) fn finish(mut self) -> Result {
        self.ask(&["disconnect"]).map(drop)
    }
}

impl Drop for Partner {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
