//! The brokers that `broker.sh` has started, and whose places the environment gives.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jms_api::Destination;

use crate::Result;

pub(crate) const PASSWORD: &str = "secret";

pub(crate) fn url_of(ports: impl IntoIterator<Item = u16>) -> String {
    let hosts: Vec<_> = ports.into_iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!("amqp://jms:{PASSWORD}@{}", hosts.join(","))
}

#[derive(Clone)]
pub(crate) struct Broker {
    kind: &'static str,
    pub(crate) directory: PathBuf,
    pub(crate) port: u16,
}

impl Broker {
    pub(crate) fn artemis() -> Result<Self> {
        Self::named_by_environment("artemis")
    }

    fn named_by_environment(kind: &'static str) -> Result<Self> {
        let variable = |suffix| {
            let name = format!("JMS_{}_{suffix}", kind.to_uppercase());
            std::env::var(&name).map_err(|_| format!("{name} is not set; run .ci/amqp.sh"))
        };
        Ok(Self { kind, directory: variable("DIR")?.into(), port: variable("PORT")?.parse()? })
    }

    pub(crate) fn url(&self) -> String {
        url_of([self.port])
    }

    pub(crate) fn kill(&self) -> Result {
        output_of(script().arg("kill").arg(&self.directory)).map(drop)
    }

    pub(crate) fn start(&self) -> Result {
        let port = self.port.to_string();
        output_of(script().args(["start", self.kind]).arg(&self.directory).arg(port)).map(drop)
    }
}

pub(crate) struct Cluster {
    directory: PathBuf,
    pub(crate) nodes: [Broker; 3],
}

impl Cluster {
    /// Starts any node that an earlier test has killed.
    pub(crate) fn whole() -> Result<Self> {
        let Broker { kind, directory, port } = Broker::named_by_environment("rabbitmq")?;
        let node =
            |n: u16| Broker { kind, directory: directory.join(n.to_string()), port: port + n - 1 };
        let nodes = [1, 2, 3].map(node);
        let mut killed = nodes.iter().filter(|node| !node.directory.join("pid").exists());
        killed.try_for_each(Broker::start)?;
        Ok(Self { directory, nodes })
    }

    /// `change` is `set` or `clear`.
    pub(crate) fn alarm(&self, change: &str) -> Result {
        output_of(script().arg("alarm").arg(&self.directory).arg(change)).map(drop)
    }

    /// The index of the node.
    pub(crate) fn leader_of(&self, queue: &Destination) -> Result<usize> {
        let number = output_of(script().arg("leader").arg(&self.directory).arg(queue.name()))?;
        Ok(number.trim().parse::<usize>()? - 1)
    }
}

/// A file of `interop/amqp`.
pub(crate) fn neighbour(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn script() -> Command {
    Command::new(neighbour("broker.sh"))
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(format!("{command:?} ended with {}", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
