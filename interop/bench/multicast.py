"""Measures the multicast provider beside Aeron and JGroups, from one host to three.

Needs Linux, root, ip, nft, cargo, Maven and a JDK.
"""

import argparse
import signal
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import jvm
from bench import REPOSITORY, build_release, release_directory
from figures import MEMORY, OURS, RATE, Figures, Sample, show
from lan import PUBLISHER, SUBSCRIBERS, Lan, address, lan
from processes import BenchError, Command, parse
from report import table

DURABLE = "jms-durable"
# The library, and its largest datagram.
RIVALS = {
    "aeron": ("aeron", 1408),
    "aeron-large": ("aeron", 65504),
    "jgroups": ("jgroups", 64000),
    "jgroups-small": ("jgroups", 1400),
}
LABELS = {
    OURS: "jms-api",
    DURABLE: "jms-api, persistent to durable subscribers",
    "aeron": "Aeron, MTU 1,408",
    "aeron-large": "Aeron, MTU 65,504",
    "jgroups": "JGroups, 64K bundles",
    "jgroups-small": "JGroups, 1,400-byte bundles",
}
LOSSES = (0, 1, 5)
BYTES = "bytes_per_message"


@dataclass
class Race:
    jms: Path
    jdks: Mapping[str, jvm.Jdk]
    directory: Path
    seconds: float
    jvm_warm_up: float

    def ours(self, network: Lan, host: int, *arguments: str, **parameters: str) -> Command:
        return [self.jms, "--url", network.url(host, parameters), *arguments]

    def command(self, contender: str, network: Lan, host: int, scratch: Path) -> Command:
        if contender in RIVALS:
            library, datagram_bytes = RIVALS[contender]
            own = [library, str(datagram_bytes), address(host), str(scratch / str(host))]
            run = [len(SUBSCRIBERS), self.jvm_warm_up, self.seconds] if host == PUBLISHER else []
            return [*self.jdks[library].for_stream(), *own, *map(str, run)]
        prefix = "durable-" if contender == DURABLE else ""
        if host != PUBLISHER:
            return self.ours(network, host, "bench", f"{prefix}subscribe", "--json")
        timing = ["--warm-up", str(self.seconds / 6), "--seconds", str(self.seconds)]
        return self.ours(network, host, "bench", f"{prefix}publish", *timing)

    def rate(self, contender: str, loss: int) -> Sample:
        """The slowest subscriber's. Each fails if a message is lost, repeated or out of order."""
        # Aeron maps its buffers from files, which belong in memory.
        with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, lan(self.directory) as network:
            if loss:
                network.lose(loss)
            subscribers = [
                network.start(
                    host, self.command(contender, network, host, Path(scratch))
                ).when_ready()
                for host in SUBSCRIBERS
            ]
            network.start(PUBLISHER, self.command(contender, network, PUBLISHER, Path(scratch)))
            return {RATE: min(parse(subscriber.read_line())[RATE] for subscriber in subscribers)}

    def wire_bytes(self, subscribers: int) -> Sample:
        with lan(self.directory) as network:
            network.split_bursts()
            for host in SUBSCRIBERS[:subscribers]:
                network.start(host, self.ours(network, host, "bench", "subscribe")).when_ready()
            publish = ["bench", "publish", "--json", "--seconds", str(self.seconds)]
            publisher = network.start(PUBLISHER, self.ours(network, PUBLISHER, *publish))
            messages = parse(publisher.read_line())["messages"]
            return {BYTES: network.bytes_sent(PUBLISHER) / messages}

    def queue_rate(self) -> Sample:
        """The producer and the consumer are at one peer, and a relay holds the queue."""
        relay = SUBSCRIBERS[0]
        with lan(self.directory) as network:
            network.start(relay, self.ours(network, relay, "peer", name="relay")).when_ready()
            bench = ["bench", "queue", "--json", "--seconds", str(self.seconds)]
            user = network.start(PUBLISHER, self.ours(network, PUBLISHER, *bench, via="relay"))
            return {RATE: parse(user.read_line())[RATE]}

    def memory_while_stalled(self) -> Sample:
        """The largest peak of any peer. Nobody reads what the stalled subscriber prints."""
        bounded = {"max-memory-size": "16MiB"}
        stalled, *healthy = SUBSCRIBERS
        work = {stalled: ["receive", "topic:bench.stream"]}
        work |= {host: ["bench", "subscribe"] for host in healthy}
        with lan(self.directory) as network:
            peers = [
                network.start(host, self.ours(network, host, *arguments, **bounded)).when_ready()
                for host, arguments in work.items()
            ]
            publish = self.ours(network, PUBLISHER, "bench", "publish", "--seconds=3600", **bounded)
            peers.append(network.start(PUBLISHER, publish))
            time.sleep(1 + self.seconds)
            return {MEMORY: max(peer.peak_memory_bytes() for peer in peers)}


def measure(race: Race, contenders: list[str], losses: list[int], rounds: int) -> Figures:
    figures = Figures()

    def record(workload: str, contender: str, sample: Sample) -> None:
        figures.add(workload, contender, sample)
        print(f"{workload} {contender}: {dict(sample)}", file=sys.stderr)

    for _ in range(rounds):
        for loss in losses:
            for contender in contenders:
                # One lost fragment loses a whole datagram, so that MTU is only for clean networks.
                if not (loss and contender == "aeron-large"):
                    record(f"loss {loss}", contender, race.rate(contender, loss))
        if OURS in contenders:
            for subscribers in (1, 3):
                record(f"to {subscribers}", OURS, race.wire_bytes(subscribers))
            record("queue", OURS, race.queue_rate())
            record("stalled", OURS, race.memory_while_stalled())
    return figures


def markdown(figures: Figures) -> str:
    rates = []
    for contender, label in LABELS.items():
        medians = [figures.median(f"loss {loss}", contender, RATE) for loss in LOSSES]
        if any(medians):
            rates.append([label, *(show(RATE, rate) if rate else "" for rate in medians)])
    others = [
        [label, show(metric, value) if metric != BYTES else f"{value:.0f} B"]
        for label, workload, metric in [
            ("Sent for each message to one subscriber", "to 1", BYTES),
            ("The same to three", "to 3", BYTES),
            ("Peak memory beside a stalled subscriber", "stalled", MEMORY),
            ("A non-persistent queue, to a relay and back", "queue", RATE),
        ]
        if (value := figures.median(workload, OURS, metric))
    ]
    head = ["Messages a second", "No loss", "1% loss", "5% loss"]
    return f"{table(head, rates)}\n\n{table(['jms-api', 'Result'], others)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contenders", nargs="+", choices=LABELS, default=list(LABELS))
    parser.add_argument("--losses", nargs="+", type=int, choices=LOSSES, default=list(LOSSES))
    parser.add_argument("--rounds", type=int, default=3, help="runs of each contender (3)")
    parser.add_argument("--seconds", type=float, default=3, help="length of a run (3)")
    parser.add_argument("--jvm-warm-up", type=float, default=8, metavar="SECONDS", help="(8)")
    parser.add_argument("--jms", type=Path, help="a built jms to run (a release build is made)")
    parser.add_argument("--dir", type=Path, default=REPOSITORY / "target", help="for the stores")
    arguments = parser.parse_args()
    # Unwinding stops the processes and removes the namespaces.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if arguments.jms is None:
            build_release()
        if RIVALS.keys() & set(arguments.contenders):
            jvm.build()
        arguments.dir.mkdir(parents=True, exist_ok=True)
        jms = arguments.jms or release_directory() / "jms"
        # This Aeron calls a method that later JDKs have changed.
        jdks = {"aeron": jvm.Jdk.newest(up_to=21), "jgroups": jvm.Jdk.newest()}
        race = Race(jms, jdks, arguments.dir, arguments.seconds, arguments.jvm_warm_up)
        figures = measure(race, arguments.contenders, arguments.losses, arguments.rounds)
    except (BenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(markdown(figures), end="\n\n")
    print(", ".join(f"{library} on {jdk.name}" for library, jdk in jdks.items()))
    return 0


if __name__ == "__main__":
    sys.exit(main())
