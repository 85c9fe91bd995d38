"""What the embedded provider must reach, and whether it did."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from figures import LIMIT, MEGABYTE, MEMORY, OURS, P50, P99, RATE, SECONDS, Figures


class Side(Enum):
    AT_LEAST = "≥"
    AT_MOST = "≤"


class Verdict(Enum):
    MET = "met"
    MISSED = "missed"
    NOT_MEASURED = "not measured"


@dataclass(frozen=True)
class Measure:
    """A number worked out from the figures, or None if one that it needs is absent."""

    workload: str
    label: str
    unit: str
    evaluate: Callable[[Figures], float | None]


@dataclass(frozen=True)
class Target:
    measure: Measure
    side: Side
    bound: float

    def verdict(self, figures: Figures) -> Verdict:
        value = self.measure.evaluate(figures)
        if value is None:
            return Verdict.NOT_MEASURED
        met = value >= self.bound if self.side is Side.AT_LEAST else value <= self.bound
        return Verdict.MET if met else Verdict.MISSED


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return None if numerator is None or not denominator else numerator / denominator


def over_limit(workload: str, limit: str) -> Measure:
    def evaluate(figures: Figures) -> float | None:
        return ratio(figures.median(workload, OURS, RATE), figures.median(workload, LIMIT, RATE))

    return Measure(workload, f"rate / {limit}", "×", evaluate)


def over_jvm(workload: str, metric: str = RATE, name: str = "rate") -> Measure:
    def evaluate(figures: Figures) -> float | None:
        return ratio(figures.median(workload, OURS, metric), figures.best_jvm(workload, metric))

    return Measure(workload, f"{name} / the better JVM's", "×", evaluate)


def over_own(workload: str, label: str, metric: str, baseline: str) -> Measure:
    def evaluate(figures: Figures) -> float | None:
        return ratio(
            figures.median(workload, OURS, metric), figures.median(workload, OURS, baseline)
        )

    return Measure(workload, label, "×", evaluate)


def reopening(source: str, metric: str, baseline: str) -> Measure:
    return over_own("backlog-1m", f"reopening / reading twice, {source}", metric, baseline)


def absolute(workload: str, label: str, metric: str, unit: str, scale: float) -> Measure:
    def evaluate(figures: Figures) -> float | None:
        return ratio(figures.median(workload, OURS, metric), scale)

    return Measure(workload, label, unit, evaluate)


def at_least(bound: float, measure: Measure) -> Target:
    return Target(measure, Side.AT_LEAST, bound)


def at_most(bound: float, measure: Measure) -> Target:
    return Target(measure, Side.AT_MOST, bound)


TARGETS = (
    at_least(0.5, over_limit("queue", "a channel's")),
    at_least(4, over_jvm("queue")),
    at_least(0.5, over_limit("fanout", "three channels'")),
    at_least(3.5, over_jvm("fanout")),
    at_least(20, over_jvm("selectors")),
    at_least(0.4, over_limit("selectors-10k", "a hash look-up's into 10,000 channels")),
    at_most(1 / 3, over_jvm("request", P50, "p50")),
    at_most(1 / 3, over_jvm("request", P99, "p99")),
    at_least(0.7, over_limit("durable-1", "the disk's sync rate")),
    at_least(1, over_jvm("durable-1")),
    at_least(0.5, over_limit("durable-16", "the disk's in batches of 16")),
    at_least(3, over_jvm("durable-16")),
    at_least(0.4, over_limit("durable-tx", "the disk's in batches of 100")),
    at_least(4, over_jvm("durable-tx")),
    at_most(1 / 20, over_jvm("startup", SECONDS, "launch to exit")),
    at_most(15, absolute("startup", "peak memory", MEMORY, " MB", MEGABYTE)),
    at_most(128, absolute("backlog-1m", "peak memory", MEMORY, " MB", MEGABYTE)),
    at_most(1, reopening("from the page cache", "open_seconds", "read_seconds")),
    at_most(1, reopening("from the disk", "cold_open_seconds", "cold_read_seconds")),
    at_most(64, absolute("backlog-10m", "peak memory per message", "bytes_per_message", " B", 1)),
    at_least(0.7, over_own("backlog-10m", "send rate / an empty queue's", "fill", "fill_empty")),
    at_least(
        0.7, over_own("backlog-10m", "receive rate / an empty queue's", "drain", "drain_empty")
    ),
    at_most(256, absolute("compaction", "directory afterwards", "disk_bytes", " MB", MEGABYTE)),
    # Not 0, since reading the CPU time takes some.
    at_most(0.1, absolute("idle", "CPU use", "cpu_share", "% of a core", 0.01)),
)
