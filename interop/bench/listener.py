"""Measures `jms serve --amqp` beside Artemis, with the same Qpid JMS client on its defaults.

Needs Linux, cargo, Maven and a JDK.

The workloads are those of amqp.py. Each server has a new store on the same disk, and syncs it
before it confirms. Rounds that are not counted come first, for the sake of the JVMs. Processor
time is the server's, and memory is its peak resident size over all workloads.
"""

import argparse
import os
import resource
import signal
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from amqp import PROJECT, artemis, qpid_command
from amqp_report import WORKLOADS
from bench import REPOSITORY, build_release, release_directory
from figures import RATE
from jvm import Jdk
from processes import BenchError, Child, output_of
from report import table


@dataclass
class Server:
    port: int
    process: int

    def processor_seconds(self) -> float:
        fields = Path(f"/proc/{self.process}/stat").read_text().rpartition(") ")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def ours(jms: Path, directory: Path) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="listener-", dir=directory) as data:
        users = Path(data, "users")
        users.write_text("jms:secret\n")
        command = [
            str(jms),
            f"--url=file:{data}/store",
            "serve",
            "--amqp=127.0.0.1:0",
            f"--users={users}",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout is not None
                yield Server(int(process.stdout.readline().rpartition(":")[2]), process.pid)
            finally:
                process.terminate()


def frame(kind: int, code: int, *fields: bytes) -> bytes:
    body = bytes([0, 0x53, code]) + listed(*fields)
    return struct.pack(">IBBH", 8 + len(body), 2, kind, 0) + body


def listed(*fields: bytes) -> bytes:
    return bytes([0xC0, 1 + sum(map(len, fields)), len(fields)]) + b"".join(fields)


def text(code: int, value: str) -> bytes:
    return bytes([code, len(value)]) + value.encode()


def idle_client(port: int, number: int) -> socket.socket:
    """One that has logged in, and waits for a message on a queue of its own."""
    null, zero, true, many = b"\x40", b"\x43", b"\x41", b"\x70\0\0\3\xe8"
    name = text(0xA1, f"idle.{number}")
    client = socket.create_connection(("127.0.0.1", port), timeout=60)
    client.sendall(
        b"AMQP\3\1\0\0"
        + frame(1, 0x41, text(0xA3, "PLAIN"), text(0xA0, "\0jms\0secret"))
        + b"AMQP\0\1\0\0"
        + frame(0, 0x10, name)
        + frame(0, 0x11, null, zero, many, many)
        + frame(0, 0x12, name, zero, true, null, null, b"\0\x53\x28" + listed(name))
        + frame(0, 0x13, zero, many, zero, many, zero, zero, many)
    )
    heard = b""
    # The server's answer to the attach repeats the name, for the link and for its source.
    while heard.count(name) < 2:
        more = client.recv(4096)
        if not more:
            raise BenchError(f"connection {number} was refused: {heard!r}")
        heard += more
    return client


def idle_megabytes(server: Server, count: int) -> float:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with ExitStack() as clients:
        for number in range(count):
            clients.enter_context(idle_client(server.port, number))
        time.sleep(1)
        return server.peak_megabytes()


def race(servers: dict[str, Server], jdk: Jdk, rounds: int, seconds: float, warm_ups: int) -> str:
    rates, costs = defaultdict(list), defaultdict(list)
    for workload in WORKLOADS:
        with ExitStack() as stack:
            clients = {
                name: stack.enter_context(Child(qpid_command(jdk, server.port, workload)))
                for name, server in servers.items()
            }
            for client in [*clients.values()] * warm_ups:
                client.ask(str(2 * seconds))
            for name in [*servers] * rounds:
                before = servers[name].processor_seconds()
                sample = clients[name].ask(str(seconds))
                spent = servers[name].processor_seconds() - before
                rates[name, workload].append(sample[RATE])
                costs[name, workload].append(1e6 * spent / sample["messages"])

    def cell(name: str, workload: str) -> str:
        rate, cost = (statistics.median(all_of[name, workload]) for all_of in (rates, costs))
        return f"{rate:,.0f}/s, {cost:.1f} µs each"

    rows = [
        [
            name,
            *(cell(name, workload) for workload in WORKLOADS),
            f"{server.peak_megabytes():.0f} MB",
        ]
        for name, server in servers.items()
    ]
    return table(["Server", *(f"`{workload}`" for workload in WORKLOADS), "Memory"], rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="runs against each server (3)")
    parser.add_argument("--smoke", type=Path, metavar="DIR", help="tiny runs of the jms there")
    parser.add_argument("--dir", type=Path, default=REPOSITORY / "target", help="for the stores")
    arguments = parser.parse_args()
    # Unwinding stops the processes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    seconds, warm_ups, idle = (0.05, 0, 50) if arguments.smoke else (3, 2, 5000)
    try:
        if not arguments.smoke:
            build_release()
        jms = (arguments.smoke or release_directory()) / "jms"
        output_of(["mvn", "--batch-mode", "--quiet", "package"], PROJECT / "qpid")
        with ours(jms, arguments.dir) as own, artemis(arguments.dir) as theirs:
            servers = {"jms-api": own, "Artemis": Server(*theirs)}
            print(race(servers, Jdk.newest(), max(arguments.rounds, 1), seconds, warm_ups))
        with ours(jms, arguments.dir) as own:
            print(f"\n{idle:,} idle connections: {idle_megabytes(own, idle):.0f} MB")
    except (BenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
