"""Measures `amqp://` against one Artemis, beside bare fe2o3-amqp and Qpid JMS.

Needs Linux, cargo, GNU time, Maven and a JDK.

Each client has one connection, and a session for each producer and consumer. jms-api and Qpid JMS
run on their defaults, with listeners. Each sends 128-byte bodies with an id and a timestamp, and
checks that each comes once and in order. A persistent send waits for the sync, and has an id for
Artemis's duplicate detection; in a transaction it has none, and the commit waits. Every message is
acknowledged.
"""

import argparse
import signal
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import amqp_report
from amqp_report import BARE, BARE_ONE_THREAD, QPID, WORKLOADS
from bench import REPOSITORY, build_release, release_directory
from figures import OURS, RATE, Figures, Sample, show
from jvm import QUIET_OPTIONS, THROUGHPUT_OPTIONS, Jdk
from processes import BenchError, Child, Command, output_of, run_for_memory

PROJECT = REPOSITORY / "interop/amqp"
BROKER = PROJECT / "broker.sh"

# As in Artemis's defaults, a delivery does not wait for a sync of its count.
BROKER_OPTIONS = (*THROUGHPUT_OPTIONS, "-Dbrokerconfig.persistDeliveryCountBeforeDelivery=false")
# The client holds little, and a larger heap would only add to the memory that it is judged by.
QPID_OPTIONS = (
    "-XX:+UseParallelGC",
    "-Xmx256m",
    "--enable-native-access=ALL-UNNAMED",
    *QUIET_OPTIONS,
)


@contextmanager
def artemis(directory: Path) -> Iterator[tuple[int, int]]:
    """A broker's port, and its process."""
    port = output_of([BROKER, "port"]).strip()
    options = f"ARTEMIS_JVM_OPTIONS={' '.join(BROKER_OPTIONS)}"
    with tempfile.TemporaryDirectory(prefix="artemis-", dir=directory) as data:
        try:
            output_of(["env", options, BROKER, "start", "artemis", data, port])
            yield int(port), int(Path(data, "pid").read_text().split()[0])
        finally:
            output_of([BROKER, "kill", data])


def build_peers(profile: str) -> Path:
    """Returns the bare program."""
    output_of(["mvn", "--batch-mode", "--quiet", "package"], PROJECT / "qpid")
    target = release_directory().parent / "amqp-bare"
    cargo = ["cargo", "build", "--quiet", "--locked", f"--profile={profile}"]
    output_of([*cargo, f"--target-dir={target}"], PROJECT / "bare")
    return target / ("debug" if profile == "dev" else profile) / "jms-amqp-bare"


def qpid_command(jdk: Jdk, port: int, workload: str) -> Command:
    url = f"amqp://127.0.0.1:{port}"
    jar = PROJECT / "qpid/target/qpid.jar"
    # Netty is fastest with Unsafe.
    unsafe = ["--sun-misc-unsafe-memory-access=allow"] if jdk.version >= (23,) else []
    return [jdk.java, *QPID_OPTIONS, *unsafe, "-cp", jar, "qpid.Bench", url, workload]


@dataclass
class Race:
    jms: Path
    bare: Path
    jdk: Jdk
    port: int

    def natives(self, workload: str, seconds: float) -> Mapping[str, Command]:
        url = f"amqp://jms:secret@127.0.0.1:{self.port}"
        shape = "listener" if workload == "queue" else workload
        bare: Command = [self.bare, str(self.port), workload, str(seconds)]
        return {
            OURS: [self.jms, "--url", url, "bench", shape, "--json", f"--seconds={seconds}"],
            BARE: [*bare, "all"],
            BARE_ONE_THREAD: [*bare, "one"],
        }

    def round(self, workload: str, seconds: float, qpid: Child) -> Iterator[tuple[str, Sample]]:
        for contender, command in self.natives(workload, seconds).items():
            yield contender, run_for_memory(command)
        yield QPID, qpid.ask(str(seconds))

    def measure(self, rounds: int, seconds: float, warm_ups: int) -> Figures:
        """Rounds that are not counted come first, for the sake of both JVMs."""
        figures = Figures()
        for workload in WORKLOADS:
            with Child(qpid_command(self.jdk, self.port, workload)) as qpid:
                for _ in range(warm_ups):
                    qpid.ask(str(2 * seconds))
                    list(self.round(workload, seconds / 3, qpid))
                for _ in range(rounds):
                    for contender, sample in self.round(workload, seconds, qpid):
                        figures.add(workload, contender, sample)
                        print(workload, contender, show(RATE, sample[RATE]), file=sys.stderr)
                qpid.finish()
        return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="runs of each contender (3)")
    parser.add_argument("--smoke", type=Path, metavar="DIR", help="tiny runs of the jms there")
    parser.add_argument("--dir", type=Path, default=REPOSITORY / "target", help="for the journal")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    # Unwinding stops the processes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        arguments.dir.mkdir(parents=True, exist_ok=True)
        if arguments.smoke:
            binaries, bare, seconds, warm_ups = arguments.smoke, build_peers("dev"), 0.05, 0
        else:
            build_release()
            binaries, bare, seconds, warm_ups = release_directory(), build_peers("release"), 3, 2
        jdk = Jdk.newest()
        with artemis(arguments.dir) as (port, _):
            race = Race(binaries / "jms", bare, jdk, port)
            figures = race.measure(arguments.rounds, seconds, warm_ups)
    except (BenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(amqp_report.markdown(figures, jdk.name))
    return 0


if __name__ == "__main__":
    sys.exit(main())
