"""The workloads on which contenders take turns, round after round."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from bench import Bench
from figures import LIMIT, MEMORY, OURS, P50, P99, RATE, SECONDS, Sample
from processes import BenchError, Child, Command, run, run_for_memory

# A broker warms up in several runs, so that the JIT also sees it start and stop.
WARM_UP_SECONDS = (2, 2, 14)
LAUNCHES_PER_ROUND = 3

Turn = Callable[[Path], Sample]


@dataclass(frozen=True)
class Contest:
    arguments: str
    """Those of `jms bench`."""
    limit: str | None = "queue"
    has_brokers: bool = True
    metrics: tuple[str, ...] = (RATE,)


SYNC_RATE = "durable-1"
CONTESTS = {
    "queue": Contest("queue"),
    "listener": Contest("listener"),
    "container": Contest("container"),
    "container-4": Contest("container --consumers=4"),
    "container-32": Contest("container --consumers=32"),
    "relay": Contest("relay"),
    "competing": Contest("competing"),
    "individual": Contest("individual"),
    "grouped": Contest("grouped"),
    "expiring": Contest("expiring"),
    "second-process": Contest("queue --second-process", has_brokers=False),
    "fanout": Contest("fanout", "fanout"),
    "selectors": Contest("selectors", "selectors"),
    "ranges": Contest("ranges", "selectors"),
    "request": Contest("request", None, metrics=(P50, P99)),
    "latency": Contest("latency --rate=100000", None, False, (P50, P99)),
    "durable-latency": Contest("latency --persistent --rate=500", None, False, (P50, P99)),
    "durable-1": Contest("durable-1", SYNC_RATE),
    "durable-16": Contest("durable-16", SYNC_RATE),
    "durable-queue": Contest("queue --persistent", SYNC_RATE),
    "durable-container": Contest("container --persistent", SYNC_RATE),
    "durable-container-32": Contest("container --persistent --consumers=32", SYNC_RATE),
    "durable-tx": Contest("durable-tx", SYNC_RATE),
    "durable-batch": Contest("batch --persistent", SYNC_RATE, has_brokers=False),
}


def take_turns(
    bench: Bench, name: str, turns: Mapping[str, Turn], metrics: tuple[str, ...]
) -> None:
    """Runs every round, each begun by the next contender."""
    order = list(turns)
    for _ in range(bench.rounds):
        for contender in order:
            with bench.fresh_store() as store:
                sample = turns[contender](store)
            for metric in metrics:
                if not sample.get(metric, 0) > 0:
                    raise BenchError(f"{contender} gave no {metric} for {name}")
            bench.record(name, contender, {metric: sample[metric] for metric in metrics})
        order = order[1:] + order[:1]


def compete(name: str, bench: Bench) -> None:
    """Each workload gets new JVMs, so that their code is compiled for it alone."""
    contest = CONTESTS[name]
    arguments, seconds = contest.arguments.split(), f"--seconds={bench.seconds:g}"
    turns: dict[str, Turn] = {}
    if OURS in bench.contenders:
        turns[OURS] = lambda store: run(bench.ours(store, *arguments, seconds))
    if LIMIT in bench.contenders and (limit := contest.limit):
        turns[LIMIT] = lambda store: run(bench.limit(store, limit, seconds))
    with ExitStack() as jvms:
        for broker in bench.brokers if contest.has_brokers else ():
            command = bench.slowed(bench.jdk.for_throughput(broker, arguments))
            child = jvms.enter_context(Child(command))
            for warm_up in () if bench.smoke else WARM_UP_SECONDS:
                with bench.fresh_store() as store:
                    run_broker(child, warm_up, store)
            turns[broker] = partial(run_broker, child, bench.seconds)
        take_turns(bench, name, turns, contest.metrics)


def run_broker(child: Child, seconds: float, store: Path) -> Sample:
    return child.ask(f"{seconds} {store}")


def startup(bench: Bench) -> None:
    turns: dict[str, Turn] = {}
    if OURS in bench.contenders:
        turns[OURS] = partial(launch, bench, lambda store: bench.ours(store, "startup"))
    for broker in bench.brokers:
        turns[broker] = partial(launch, bench, cached_broker(bench, broker))
    take_turns(bench, "startup", turns, (SECONDS, MEMORY))


def cached_broker(bench: Bench, broker: str) -> Callable[[Path], Command]:
    cache = bench.directory / f"{broker}.cache"
    with bench.fresh_store() as store, Child(bench.jdk.for_writing_cache(broker, cache)) as child:
        run_broker(child, 0, store)
        child.finish()
    return lambda _: bench.jdk.for_startup(broker, cache)


def launch(bench: Bench, command: Callable[[Path], Command], parent: Path) -> Sample:
    """Memory and time come from separate launches, as measuring memory takes a moment."""
    launches = 1 if bench.smoke else LAUNCHES_PER_ROUND
    first, *others = (parent / str(index) for index in range(1 + launches))
    memory = run_for_memory(command(first), f"0 {first}\n")[MEMORY]
    seconds = median(run(command(store), f"0 {store}\n")[SECONDS] for store in others)
    return {SECONDS: seconds, MEMORY: memory}
