"""Measures the embedded provider beside ActiveMQ Classic, Artemis and the physical limits.

Needs Linux, cargo, Maven, a JDK and GNU time.
"""

import argparse
import math
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import chart
import contests
import report
import scale
from bench import REPOSITORY, Bench
from figures import LABELS, OURS
from processes import BenchError

WORKLOADS: dict[str, Callable[[Bench], None]] = {
    **{name: partial(contests.compete, name) for name in contests.CONTESTS},
    "startup": contests.startup,
    **scale.WORKLOADS,
}


def names_among(choices: Sequence[str], listed: str) -> list[str]:
    names = listed.split(",")
    if unknown := [name for name in names if name not in choices]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
    return [choice for choice in choices if choice in names]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 interop/bench", description=__doc__)
    for flag, choices in (("--only", list(WORKLOADS)), ("--contenders", list(LABELS))):
        parser.add_argument(
            flag,
            type=partial(names_among, choices),
            default=choices,
            metavar="NAME,...",
            help=f"some of: {', '.join(choices)}",
        )
    parser.add_argument("--rounds", type=int, help="runs of each contender (3)")
    parser.add_argument("--seconds", type=float, help="length of a run (3)")
    parser.add_argument(
        "--sync-delay", type=int, default=0, metavar="MICROS", help="added to each sync, by strace"
    )
    parser.add_argument("--smoke", action="store_true", help="tiny runs, to see that all work")
    parser.add_argument(
        "--dir",
        type=Path,
        default=REPOSITORY / "target",
        help="where stores are made and removed, on the disk to measure (target)",
    )
    parser.add_argument("--java", type=Path, help="the java to run (the newest installed)")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="write the tables here too")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="draw the chart here")
    arguments = parser.parse_args()
    if arguments.rounds is None:
        arguments.rounds = 1 if arguments.smoke else 3
    if arguments.seconds is None:
        arguments.seconds = 0.1 if arguments.smoke else 3
    if arguments.rounds < 1 or not 0 < arguments.seconds < math.inf:
        parser.error("--rounds and --seconds must be positive")
    for output in filter(None, (arguments.markdown, arguments.svg)):
        if not output.parent.is_dir():
            parser.error(f"{output.parent} is not a directory")
    return arguments


def measure(arguments: argparse.Namespace, directory: Path) -> None:
    bench = Bench(
        contenders=arguments.contenders,
        rounds=arguments.rounds,
        seconds=arguments.seconds,
        smoke=arguments.smoke,
        directory=directory,
        java=arguments.java,
        sync_delay_micros=arguments.sync_delay,
    )
    notes = report.conditions(bench)
    bench.build()
    try:
        for name in arguments.only:
            if OURS in bench.contenders or name not in scale.WORKLOADS:
                WORKLOADS[name](bench)
    finally:
        # A late failure should not cost the minutes of figures before it.
        tables = report.markdown(bench.figures, notes)
        print(tables, end="")
    if arguments.markdown:
        arguments.markdown.write_text(tables, encoding="utf-8")
    if arguments.svg:
        picture = chart.svg(report.comparisons(bench.figures), notes)
        arguments.svg.write_text(picture, encoding="utf-8")


def main() -> int:
    arguments = parse_arguments()
    # Unwinding stops the children and removes gigabytes of stores.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        arguments.dir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.dir) as directory:
            measure(arguments, Path(directory).resolve())
    except (BenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
