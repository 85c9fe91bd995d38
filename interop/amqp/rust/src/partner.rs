//! The Java program, which carries out one command at a time.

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
        let mut process = Command::new("java")
            .args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-jar"])
            .arg(neighbour("qpid/target/qpid.jar"))
            .arg(format!("amqp://127.0.0.1:{}?jms.requestTimeout=60000&{options}", broker.port))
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
}

impl Drop for Partner {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
