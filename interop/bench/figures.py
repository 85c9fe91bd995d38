"""The samples of a benchmark run, and their medians."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import median

OURS = "jms"
LIMIT = "limit"
BROKERS = ("classic", "artemis")
LABELS = {
    OURS: "jms-api",
    LIMIT: "Physical limit",
    "classic": "ActiveMQ Classic",
    "artemis": "Artemis",
}

RATE = "messages_per_second"
P50 = "p50_us"
P99 = "p99_us"
SECONDS = "seconds"
MEMORY = "peak_memory_bytes"

MEGABYTE = 1_000_000

Sample = Mapping[str, float]


class Figures:
    """Samples by workload, contender and metric."""

    def __init__(self) -> None:
        self._samples: defaultdict[tuple[str, str, str], list[float]] = defaultdict(list)

    def add(self, workload: str, contender: str, sample: Sample) -> None:
        for metric, value in sample.items():
            self._samples[workload, contender, metric].append(value)

    def median(self, workload: str, contender: str, metric: str) -> float | None:
        values = self._samples.get((workload, contender, metric))
        return median(values) if values else None

    def best_jvm(self, workload: str, metric: str) -> float | None:
        """The better broker's median, which is unknown unless both ran."""
        medians = [self.median(workload, broker, metric) for broker in BROKERS]
        known = [value for value in medians if value is not None]
        if len(known) < len(BROKERS):
            return None
        return max(known) if metric == RATE else min(known)


def three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def show(metric: str, value: float) -> str:
    """A figure with its unit."""
    if metric == RATE:
        scale, prefix = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e3 else (1, "")
        return f"{three_digits(value / scale)}{prefix}/s"
    scale, unit = {P50: (1, "µs"), P99: (1, "µs"), SECONDS: (1e-3, "ms"), MEMORY: (MEGABYTE, "MB")}[
        metric
    ]
    return f"{three_digits(value / scale)} {unit}"
