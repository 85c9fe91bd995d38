"""The tables of the AMQP benchmark."""

from collections.abc import Iterator

from figures import MEMORY, OURS, RATE, Figures, show
from soap_report import median, table

WORKLOADS = ("queue", "durable-16", "durable-tx")

CONFIRMING = "confirming"
BARE = "bare"
BARE_ONE_THREAD = "bare-one-thread"
QPID = "qpid"
LABELS = {
    OURS: "jms-api",
    CONFIRMING: "jms-api, waiting for each non-persistent send (its default)",
    BARE: "Bare `fe2o3-amqp`",
    BARE_ONE_THREAD: "Bare `fe2o3-amqp`, on one thread",
    QPID: "Qpid JMS",
}


def verdicts(figures: Figures, workload: str) -> Iterator[tuple[str, float, bool]]:
    rate = median(figures, workload, OURS)
    bare = rate / max(median(figures, workload, name) for name in (BARE, BARE_ONE_THREAD))
    qpid = rate / median(figures, workload, QPID)
    memory = median(figures, workload, OURS, MEMORY) / median(figures, workload, QPID, MEMORY)
    yield "rate / the better bare `fe2o3-amqp`'s ≥ 0.85×", bare, bare >= 0.85
    yield "rate / Qpid JMS's ≥ 1.5×", qpid, qpid >= 1.5
    yield "peak memory / Qpid JMS's ≤ 0.1×", memory, memory <= 0.1


def cell(figures: Figures, workload: str, contender: str) -> str:
    medians = {metric: figures.median(workload, contender, metric) for metric in (RATE, MEMORY)}
    return " in ".join(show(metric, value) for metric, value in medians.items() if value)


def markdown(figures: Figures, jdk: str) -> str:
    head = ["Client", *(f"`{workload}`" for workload in WORKLOADS)]
    rates = [
        [
            f"{label}, on {jdk}" if contender == QPID else label,
            *(cell(figures, workload, contender) for workload in WORKLOADS),
        ]
        for contender, label in LABELS.items()
    ]
    judged = [
        [f"`{workload}`", target, f"{ratio:.3g}×", "yes" if met else "**no**"]
        for workload in WORKLOADS
        for target, ratio, met in verdicts(figures, workload)
    ]
    return f"{table(head, rates)}\n\n{table(['Workload', 'Target', 'Measured', 'Met'], judged)}"
