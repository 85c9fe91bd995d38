"""The large workloads, which only the embedded provider runs, once each."""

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


def seconds_to_read_twice(store: Path) -> float:
    buffer = bytearray(1 << 20)
    start = time.perf_counter()
    for path in files_in(store) * 2:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return time.perf_counter() - start


def backlog_1m(bench: Bench) -> None:
    count = million(bench)
    with bench.fresh_store() as store:
        fill = move(bench, store, "fill", 0, count, size=1024)
        # Both timings then find the files in the page cache, as far as they fit.
        seconds_to_read_twice(store)
        read_seconds = seconds_to_read_twice(store)
        reopen = move(bench, store, "drain", 0, 1, size=1024)
        drain = move(bench, store, "drain", 1, count - 1, size=1024)
    sample = {
        MEMORY: max(step[MEMORY] for step in (fill, reopen, drain)),
        "fill_memory_bytes": fill[MEMORY],
        "reopen_memory_bytes": reopen[MEMORY],
        "drain_memory_bytes": drain[MEMORY],
        "open_seconds": reopen["open_seconds"],
        "read_seconds": read_seconds,
    }
    bench.record("backlog-1m", OURS, sample)


def backlog_10m(bench: Bench) -> None:
    batch = million(bench)
    depth = 10 * batch
    with bench.fresh_store() as deep, bench.fresh_store() as empty:
        fill = move(bench, deep, "fill", 0, depth)
        reopen = move(bench, deep, "drain", 0, 1)
        sample = {
            "bytes_per_message": max(fill[MEMORY], reopen[MEMORY]) / depth,
            "fill_memory_bytes": fill[MEMORY],
            "reopen_memory_bytes": reopen[MEMORY],
            "open_seconds": reopen["open_seconds"],
            "fill_empty": move(bench, empty, "fill", 0, batch)[RATE],
            "fill": move(bench, deep, "fill", depth, batch)[RATE],
            "drain_empty": move(bench, empty, "drain", 0, batch)[RATE],
            "drain": move(bench, deep, "drain", 1, batch)[RATE],
        }
    bench.record("backlog-10m", OURS, sample)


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
    "compaction": compaction,
    "idle": idle,
}
