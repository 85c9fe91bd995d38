"""The tables of the AMQP benchmark."""

from figures import MEMORY, OURS, RATE, Figures, show
from report import table

WORKLOADS = ("queue", "durable-16", "durable-tx")

BARE = "bare"
BARE_ONE_THREAD = "bare-one-thread"
QPID = "qpid"
LABELS = {
    OURS: "jms-api",
    BARE: "Bare `fe2o3-amqp`",
    BARE_ONE_THREAD: "Bare `fe2o3-amqp`, on one thread",
    QPID: "Qpid JMS",
}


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
    return table(head, rates)
