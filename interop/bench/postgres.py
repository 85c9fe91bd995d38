"""Measures `postgres://` beside pgmq, Awa and Graphile Worker, on one server with its defaults.

Needs Linux, cargo, npm and PostgreSQL's programs.

Each run has a new database. A send is counted when its commit has been synced, and a message is
counted as worked when its handler has it. Bodies are 128 bytes.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bench import REPOSITORY
from processes import BenchError, output_of
from report import table

PROJECT = REPOSITORY / "interop/postgres"
OURS = "jms-api"
CONTENDERS = [OURS, "pgmq", "Awa", "Graphile"]
NOBODY = 65534


class Workload(NamedTuple):
    kind: str
    tasks: int
    batch: int
    backlog: int = 0


WORKLOADS = {
    "One producer": Workload("send", 1, 1),
    "16 producers": Workload("send", 16, 1),
    "One producer, batches of 100": Workload("send", 1, 100),
    "One worker": Workload("work", 1, 1, 20_000),
    "16 workers": Workload("work", 16, 1, 100_000),
    "One worker, batches of 100": Workload("work", 1, 100, 200_000),
}


@cache
def pgmq_sql() -> Path:
    metadata = json.loads(output_of(["cargo", "metadata", "--format-version=1"], PROJECT))
    (manifest,) = (one["manifest_path"] for one in metadata["packages"] if one["name"] == "pgmq")
    return Path(manifest).with_name("src") / "install/embedded/sql/pgmq.sql"


@dataclass
class Server:
    programs: Path
    port: int
    seconds: float

    def url(self, database: str) -> str:
        return f"postgres://postgres@127.0.0.1:{self.port}/{database}"

    def psql(self, database: str, *arguments: str) -> str:
        command = [str(self.programs / "psql"), "-XqAt", "-v", "ON_ERROR_STOP=1"]
        return output_of([*command, self.url(database), *arguments], PROJECT)

    def reset(self, contender: str) -> None:
        steps = ["DROP DATABASE IF EXISTS bench (FORCE)", "CREATE DATABASE bench", "CHECKPOINT"]
        self.psql("postgres", *(f"--command={step}" for step in steps))
        if contender == "pgmq":
            self.psql("bench", "-f", str(pgmq_sql()))

    def run(self, contender: str, workload: Workload, seconds: float | None = None) -> list[float]:
        program = [str(PROJECT / "target/release/jms-postgres-bench"), contender]
        command = ["node", "graphile.js"] if contender == "Graphile" else program
        shape = [*workload[:3], seconds or self.seconds, workload.backlog]
        said = output_of([*command, self.url("bench"), *map(str, shape)], PROJECT)
        return [float(figure) for figure in said.split()]

    def medians(self, runs: list[tuple[str, Workload]], rounds: int) -> list[float]:
        figures: list[list[float]] = [[] for _ in runs]
        for _ in range(rounds):
            for own, (contender, workload) in zip(figures, runs, strict=True):
                self.reset(contender)
                own += self.run(contender, workload)
        return [statistics.median(own) for own in figures]

    def megabytes(self) -> float:
        return int(self.psql("bench", "-c", "SELECT pg_total_relation_size('jms.entries')")) / 1e6


@contextmanager
def server(programs: Path, seconds: float) -> Iterator[Server]:
    user = NOBODY if os.geteuid() == 0 else None
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="postgres-") as home:

        def run(program: str, *arguments: str) -> None:
            command = [str(programs / program), "-D", "data", *arguments]
            subprocess.run(command, cwd=home, user=user, check=True, stdout=subprocess.DEVNULL)

        shutil.chown(home, user or os.geteuid())
        run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C")
        options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        run("pg_ctl", "start", "-l", "log", "-o", options)
        try:
            yield Server(programs, port, seconds)
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def race(on: Server, contenders: list[str], rounds: int) -> str:
    rows = []
    for name, workload in WORKLOADS.items():
        ours, *peers = on.medians([(one, workload) for one in [OURS, *contenders]], rounds)
        ratio = f"{ours / max(peers):.2f}×" if peers else ""
        rows.append([name, *(f"{rate:,.0f}" for rate in [ours, *peers]), ratio])
        print(*rows[-1], file=sys.stderr)
    return table(["Messages a second", OURS, *contenders, "To the best peer"], rows)


def scale(on: Server, rounds: int) -> str:
    (wait,) = on.medians([(OURS, Workload("wake", 1, 1))], rounds)
    depths = [(OURS, Workload("work", 16, 1, depth)) for depth in (100_000, 1_000_000)]
    shallow, deep = on.medians(depths, rounds)
    return (
        f"A wake-up in another process: {wait:.2f} ms at the median\n"
        f"16 workers: {shallow:,.0f}/s at a backlog of 100,000, and {deep:,.0f}/s at a million"
    )


def pinned(on: Server, seconds: float) -> str:
    on.reset(OURS)
    before, after = on.run(OURS, Workload("pinned", 16, 1, 1000), seconds)
    swollen = on.megabytes()
    on.run(OURS, Workload("idle", 1, 1), seconds / 4)
    return (
        f"16 workers and a producer: {before:,.0f}/s, and {after:,.0f}/s after {seconds:.0f} s "
        f"beside an open transaction\nThe table with its indexes: {swollen:,.0f} MB then, and "
        f"{on.megabytes():,.1f} MB {seconds / 4:.0f} s after that has ended"
    )


def main() -> int:
    newest = max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path("/usr/bin"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default=newest, help="where initdb is")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each contender (3)")
    parser.add_argument("--seconds", type=float, default=3, help="the length of a run (3)")
    parser.add_argument("--peers", nargs="*", choices=CONTENDERS[1:], default=CONTENDERS[1:])
    parts = ["race", "scale", "pinned"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    # Unwinding stops the processes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        output_of(["cargo", "build", "--release", "--target-dir=target"], PROJECT)
        output_of(["npm", "ci", "--no-audit", "--no-fund"], PROJECT)
        with server(arguments.programs, arguments.seconds) as on:
            if "race" in arguments.only:
                print(race(on, arguments.peers, arguments.rounds), flush=True)
            if "scale" in arguments.only:
                print(scale(on, arguments.rounds), flush=True)
            if "pinned" in arguments.only:
                print(pinned(on, 300))
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
