"""The figures as Markdown."""

import os
import platform
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import jvm
from bench import REPOSITORY, Bench
from contests import CONTESTS
from figures import (
    LABELS,
    LIMIT,
    MEGABYTE,
    MEMORY,
    OURS,
    P50,
    P99,
    RATE,
    SECONDS,
    Figures,
    show,
    three_digits,
)
from processes import output_of

METRIC_NAMES = {
    RATE: "messages",
    P50: "p50",
    P99: "p99",
    SECONDS: "launch to exit",
    MEMORY: "peak memory",
}

# The workload, what is shown, its metric, the metric or number to divide that by, and the unit.
SCALE_FIGURES: Sequence[tuple[str, str, str, str | float, str]] = (
    ("backlog-1m", "peak memory", MEMORY, MEGABYTE, " MB"),
    ("backlog-1m", "reopening / reading twice, cached", "open_seconds", "read_seconds", "×"),
    ("backlog-1m", "the same from the disk", "cold_open_seconds", "cold_read_seconds", "×"),
    ("backlog-10m", "peak memory for each message", "bytes_per_message", 1, " B"),
    ("backlog-10m", "send rate / an empty queue's", "fill", "fill_empty", "×"),
    ("backlog-10m", "receive rate / an empty queue's", "drain", "drain_empty", "×"),
    ("keyed-1m", "peak memory for each message", "bytes_per_message", 1, " B"),
    ("keyed-1m", "cancelling / among 2,000", "cancel", "cancel_few", "×"),
    ("retained-10m", "replaying / draining a queue", "replay", "drain", "×"),
    ("retained-10m", "peak memory", MEMORY, MEGABYTE, " MB"),
    ("retained-10m", "a queue beside it / alone", "beside", "alone", "×"),
    ("retained-10m", "written again meanwhile", "rewritten_bytes", MEGABYTE, " MB"),
    ("compaction", "the directory afterwards", "disk_bytes", MEGABYTE, " MB"),
    ("idle", "CPU use", "cpu_share", 0.01, "% of a core"),
    ("idle", "peak memory", MEMORY, MEGABYTE, " MB"),
)


@dataclass(frozen=True)
class Comparison:
    """One metric of one workload, by contender."""

    workload: str
    metric: str
    medians: dict[str, float]


def comparisons(figures: Figures) -> list[Comparison]:
    metrics = {name: contest.metrics for name, contest in CONTESTS.items()}
    found = []
    for workload, its_metrics in (metrics | {"startup": (SECONDS, MEMORY)}).items():
        for metric in its_metrics:
            medians = {name: figures.median(workload, name, metric) for name in LABELS}
            if known := {name: value for name, value in medians.items() if value is not None}:
                found.append(Comparison(workload, metric, known))
    return found


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [head, *rows]]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) if rows else ""


def medians_table(figures: Figures) -> str:
    def cells(row: Comparison) -> Iterator[str]:
        yield f"`{row.workload}`" + ("" if row.metric == RATE else f", {METRIC_NAMES[row.metric]}")
        for name in LABELS:
            yield show(row.metric, row.medians[name]) if name in row.medians else ""
        ours = row.medians.get(OURS)
        for other in (row.medians.get(LIMIT), figures.best_jvm(row.workload, row.metric)):
            yield f"{three_digits(ours / other)}×" if ours and other else ""

    head = ["Workload", *LABELS.values(), "To the limit", "To the better JVM"]
    return table(head, [list(cells(row)) for row in comparisons(figures)])


def scale_table(figures: Figures) -> str:
    rows = []
    for workload, label, metric, divisor, unit in SCALE_FIGURES:
        value = figures.median(workload, OURS, metric)
        by = figures.median(workload, OURS, divisor) if isinstance(divisor, str) else divisor
        if value is not None and by:
            rows.append([f"`{workload}`", label, three_digits(value / by) + unit])
    return table(["Workload", "Measure", "Result"], rows)


def conditions(bench: Bench) -> list[str]:
    """The method, the hardware and the versions, a sentence each."""
    method = (
        f"Medians of {bench.rounds} interleaved rounds of {bench.seconds:g} s, 128-byte bodies."
    )
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    file_system = output_of(["df", "--output=fstype", bench.directory]).split()[-1]
    hardware = (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory:.0f} GiB, {file_system}, Linux {platform.release().split('-')[0]}."
    )
    versions = []
    if OURS in bench.contenders:
        versions.append(output_of(["rustc", "--version"], REPOSITORY).split(" (")[0])
    versions += [f"{LABELS[broker]} {jvm.broker_version(broker)}" for broker in bench.brokers]
    if bench.brokers:
        versions.append(f"{bench.jdk.name} ({bench.jdk.cache_kind} cache for start-up)")
    lines = ["A smoke test: these figures mean nothing." if bench.smoke else method, hardware]
    return [*lines, ", ".join(versions) + "."] if versions else lines


def markdown(figures: Figures, notes: Sequence[str]) -> str:
    parts = ("\n".join(notes), medians_table(figures), scale_table(figures))
    return "\n\n".join(filter(None, parts)) + "\n"
