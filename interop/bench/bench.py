"""What every measurement needs: the settings, the programs, fresh stores and the figures."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import jvm
from figures import BROKERS, LIMIT, OURS, Figures, Sample
from processes import Command, output_of

REPOSITORY = Path(__file__).resolve().parents[2]
BINARIES = {OURS: "jms", LIMIT: "jms-limits"}


@cache
def release_directory() -> Path:
    metadata = output_of(["cargo", "metadata", "--format-version=1", "--no-deps"], REPOSITORY)
    return Path(json.loads(metadata)["target_directory"], "release")


def build_release() -> None:
    """Every benchmark builds the same programs, so that none undoes another's build."""
    binaries = [f"--bin={name}" for name in (*BINARIES.values(), "jms-soap-load")]
    output_of(["cargo", "build", "--release", "--workspace", *binaries], REPOSITORY)


@dataclass
class Bench:
    contenders: list[str]
    rounds: int
    seconds: float
    smoke: bool
    directory: Path
    java: Path | None
    sync_delay_micros: int
    figures: Figures = field(default_factory=Figures)

    @property
    def brokers(self) -> list[str]:
        return [name for name in self.contenders if name in BROKERS]

    @cached_property
    def jdk(self) -> jvm.Jdk:
        return jvm.Jdk.at(self.java) if self.java else jvm.Jdk.newest()

    def build(self) -> None:
        if BINARIES.keys() & set(self.contenders):
            build_release()
        if self.brokers:
            jvm.build()

    def ours(self, store: Path, *arguments: str, settings: str = "") -> Command:
        program = release_directory() / BINARIES[OURS]
        url = f"{store.as_uri()}?{settings}" if settings else store.as_uri()
        return self.slowed([program, "--url", url, "bench", "--json", *arguments])

    def limit(self, store: Path, *arguments: str) -> Command:
        return self.slowed([release_directory() / BINARIES[LIMIT], "--dir", store, *arguments])

    def slowed(self, command: Command) -> Command:
        """The command, with each of its syncs delayed if that is wanted."""
        if not self.sync_delay_micros:
            return command
        syncs = "fdatasync,fsync,msync"
        quietly = ["strace", "--follow-forks", "--seccomp-bpf", "--output=/dev/null"]
        delay = f"--inject={syncs}:delay_exit={self.sync_delay_micros}"
        return [*quietly, f"--trace={syncs}", delay, *command]

    @contextmanager
    def fresh_store(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="store-", dir=self.directory) as store:
            # What the last run wrote or deleted must not weigh on this one's syncs.
            if not self.smoke:
                os.sync()
            yield Path(store)

    def record(self, workload: str, contender: str, sample: Sample) -> None:
        self.figures.add(workload, contender, sample)
        shown = ", ".join(f"{metric} {value:.4g}" for metric, value in sample.items() if value)
        print(f"{workload} {contender}: {shown}", file=sys.stderr)
