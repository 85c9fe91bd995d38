"""The large workloads, which only the embedded provider runs."""

import itertools
import os
import time
from pathlib import Path

from bench import Bench
from figures import MEMORY, OURS, RATE, Sample
from processes import run, run_for_memory


def million(bench: Bench) -> int:
    return 1000 if bench.smoke else 1_000_000


def move(bench: Bench, store: Path, action: str, first: int, count: int, size: int = 128) -> Sample:
    """Fills or drains the backlog, in a process of its own."""
    options = (f"--first={first}", f"--count={count}", f"--size={size}")
    return run_for_memory(bench.ours(store, action, *options))


def files_in(store: Path) -> list[Path]:
    return [path for path in store.rglob("*") if path.is_file()]


def evict(store: Path) -> None:
    """Drops the store's files from the page cache."""
    for path in files_in(store):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def seconds_to_read(store: Path) -> float:
    buffer = bytearray(1 << 20)
    start = time.perf_counter()
    for path in files_in(store):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return time.perf_counter() - start


def backlog_1m(bench: Bench) -> None:
    count, taken = million(bench), itertools.count()
    with bench.fresh_store() as store:

        def read(cold: bool) -> float:
            if cold:
                evict(store)
            return seconds_to_read(store)

        def reopen(cold: bool) -> float:
            if cold:
                evict(store)
            reopened = move(bench, store, "drain", next(taken), 1, size=1024)
            peaks.append(reopened[MEMORY])
            return reopened["open_seconds"]

        peaks = [move(bench, store, "fill", 0, count, size=1024)[MEMORY]]
        for _ in range(bench.rounds):
            sample = {
                "cold_read_seconds": read(cold=True) + read(cold=True),
                "read_seconds": read(cold=False) + read(cold=False),
                "open_seconds": reopen(cold=False),
                "cold_open_seconds": reopen(cold=True),
            }
            bench.record("backlog-1m", OURS, sample)
        first = next(taken)
        peaks.append(move(bench, store, "drain", first, count - first, size=1024)[MEMORY])
    bench.record("backlog-1m", OURS, {MEMORY: max(peaks)})


def backlog_10m(bench: Bench) -> None:
    batch = million(bench)
    depth = 10 * batch
    with bench.fresh_store() as deep:
        fill = move(bench, deep, "fill", 0, depth)
        reopen = move(bench, deep, "drain", 0, 1)
        memory = {"bytes_per_message": max(fill[MEMORY], reopen[MEMORY]) / depth}
        bench.record("backlog-10m", OURS, {**memory, "open_seconds": reopen["open_seconds"]})
        for moved in range(0, bench.rounds * batch, batch):
            with bench.fresh_store() as empty:
                sample = {
                    "fill_empty": move(bench, empty, "fill", 0, batch)[RATE],
                    "fill": move(bench, deep, "fill", depth + moved, batch)[RATE],
                    "drain_empty": move(bench, empty, "drain", 0, batch)[RATE],
                    "drain": move(bench, deep, "drain", 1 + moved, batch)[RATE],
                }
            bench.record("backlog-10m", OURS, sample)


def keyed_1m(bench: Bench) -> None:
    count = million(bench)
    few = count // 500
    with bench.fresh_store() as deep:
        fill = move(bench, deep, "fill-keyed", 0, count)
        for first in range(0, bench.rounds * few, few):
            with bench.fresh_store() as shallow:
                move(bench, shallow, "fill-keyed", 0, few)
                among_few = move(bench, shallow, "cancel", 0, few)
            among_many = move(bench, deep, "cancel", count // 2 + first, few)
            sample = {
                "bytes_per_message": max(fill[MEMORY], among_many[MEMORY]) / count,
                "cancel": among_many[RATE],
                "cancel_few": among_few[RATE],
            }
            bench.record("keyed-1m", OURS, sample)


def archive_of(store: Path) -> set[tuple[str, int, int]]:
    """What any write to a file of the archive would change."""
    statuses = ((path.name, path.stat()) for path in store.glob("*.retained"))
    return {(name, status.st_size, status.st_mtime_ns) for name, status in statuses}


def retained_10m(bench: Bench) -> None:
    batch = million(bench)
    depth, passing = 10 * batch, f"--count={2 * batch}"
    with bench.fresh_store() as past, bench.fresh_store() as empty:
        filling = bench.ours(past, "fill-topic", f"--count={depth}", settings="retain=7d")
        memory = run_for_memory(filling)[MEMORY]
        # The end of the past leaves the journal when that next moves on.
        run(bench.ours(past, "compaction", passing))
        archive = archive_of(past)
        for _ in range(bench.rounds):
            with bench.fresh_store() as queue:
                move(bench, queue, "fill", 0, depth)
                drain = move(bench, queue, "drain", 0, depth)
            replay = move(bench, past, "replay", 0, depth)
            sample = {
                "drain": drain[RATE],
                "replay": replay[RATE],
                MEMORY: max(memory, replay[MEMORY]),
                "alone": run(bench.ours(empty, "compaction", passing))[RATE],
                "beside": run(bench.ours(past, "compaction", passing))[RATE],
                "rewritten_bytes": sum(size for _, size, _ in archive_of(past) - archive),
            }
            bench.record("retained-10m", OURS, sample)


def compaction(bench: Bench) -> None:
    with bench.fresh_store() as store:
        result = run(bench.ours(store, "compaction", f"--count={10 * million(bench)}"))
        size = sum(path.stat().st_size for path in files_in(store))
    bench.record("compaction", OURS, {"disk_bytes": size, RATE: result[RATE]})


def idle(bench: Bench) -> None:
    queues, seconds = (100, bench.seconds) if bench.smoke else (10_000, 10)
    with bench.fresh_store() as store:
        result = run(bench.ours(store, "idle", f"--subscribers={queues}", f"--seconds={seconds:g}"))
    sample = {"cpu_share": result["cpu_seconds"] / seconds, MEMORY: result[MEMORY]}
    bench.record("idle", OURS, sample)


WORKLOADS = {
    "backlog-1m": backlog_1m,
    "backlog-10m": backlog_10m,
    "keyed-1m": keyed_1m,
    "retained-10m": retained_10m,
    "compaction": compaction,
    "idle": idle,
}
