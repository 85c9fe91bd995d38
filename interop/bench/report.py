"""The figures as Markdown, aligned so that it also reads well in a terminal."""

import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jvm
from bench import REPOSITORY, Bench
from contests import CONTESTS
from figures import LABELS, MEMORY, OURS, P50, P99, RATE, SECONDS, Figures, show, three_digits
from processes import output_of
from targets import TARGETS

METRIC_NAMES = {
    RATE: "messages",
    P50: "p50",
    P99: "p99",
    SECONDS: "launch to exit",
    MEMORY: "peak memory",
}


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


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = (header, ["-" * width for width in widths], *rows)
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def medians_table(figures: Figures) -> str:
    rows = [
        [f"`{row.workload}`", METRIC_NAMES[row.metric]]
        + [show(row.metric, row.medians[name]) if name in row.medians else "" for name in LABELS]
        for row in comparisons(figures)
    ]
    return table(["Workload", "Median", *LABELS.values()], rows) if rows else ""


def targets_table(figures: Figures, workloads: Sequence[str]) -> str:
    rows = []
    for target in TARGETS:
        measure = target.measure
        if measure.workload in workloads:
            value = measure.evaluate(figures)
            result = "" if value is None else three_digits(value) + measure.unit
            bound = f"{target.side.value} {three_digits(target.bound)}{measure.unit}"
            verdict = target.verdict(figures).value
            rows.append([f"`{measure.workload}`", measure.label, result, bound, verdict])
    return table(["Workload", "Measure", "Result", "Target", "Verdict"], rows)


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


def markdown(figures: Figures, workloads: Sequence[str], notes: Sequence[str]) -> str:
    parts = ("\n".join(notes), medians_table(figures), targets_table(figures, workloads))
    return "\n\n".join(filter(None, parts)) + "\n"
