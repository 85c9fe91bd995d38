"""Measures the SOAP server on loopback, beside a bare hyper echo and an idle CXF endpoint.

Needs Linux, cargo, Maven and a JDK.
"""

import argparse
import random
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import soap_report
from bench import REPOSITORY, build_release, release_directory
from figures import MEMORY, RATE, Figures, Sample
from processes import BenchError, Command, describe, output_of, run
from soap_report import AUDIENCES, SIZES

# What is sent and not yet called back stays in memory.
MEMORY_URL = "mem://?max-memory-size=4GiB&max-total-memory-size=8GiB"


@dataclass
class Server:
    first_line: str
    pid: int

    def peak_memory_bytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])


@contextmanager
def started(command: Command) -> Iterator[Server]:
    """A server, once it has printed a line."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            assert process.stdout is not None
            if not (line := process.stdout.readline().strip()):
                raise BenchError(f"{describe(command)} exited with {process.wait()}")
            yield Server(line, process.pid)
        finally:
            process.kill()


@contextmanager
def idle_cxf() -> Iterator[str]:
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        ask = f"import idle; print(*idle.do_nothing_command({port}), sep='\\n')"
        with started(
            output_of([sys.executable, "-c", ask], REPOSITORY / "interop/soap").splitlines()
        ):
            yield f"http://127.0.0.1:{port}/publisher"


@dataclass
class Race:
    binaries: Path
    directory: Path
    seconds: float
    count: int
    crowd: int

    def serve(self, url: str) -> Command:
        return [self.binaries / "jms", "--url", url, "serve", "--listen", "127.0.0.1:0"]

    def tool(self, *arguments: object) -> Command:
        return [self.binaries / "jms-soap-load", *map(str, arguments)]

    def rate(self, *arguments: object) -> Sample:
        return {RATE: run(self.tool(*arguments))[RATE]}

    def round_trips(self, figures: Figures, cxf: str) -> None:
        with started(self.tool("echo")) as echo:
            figures.add("trips", "echo", self.rate("round-trips", echo.first_line, self.seconds))
        with started(self.serve(MEMORY_URL)) as ours:
            sample = self.rate("round-trips", ours.first_line, self.seconds, "--factory")
            figures.add("trips", "publish", sample)
        figures.add("trips", "cxf", self.rate("round-trips", cxf, self.seconds))
        with started(self.serve(MEMORY_URL)) as ours:
            url = ours.first_line.replace("http:", "soap:")
            figures.add("trips", "pipelined", self.rate("pipelined", url, self.seconds))
            bench = ["bench", "queue", "--json", f"--seconds={self.seconds}"]
            figures.add("trips", "queue", run([self.binaries / "jms", "--url", url, *bench]))

    def callbacks(self, figures: Figures, sizes: Sequence[int]) -> None:
        with ExitStack() as stack:

            def url_of(command: Command) -> str:
                return stack.enter_context(started(command)).first_line

            stores = stack.enter_context(tempfile.TemporaryDirectory(dir=self.directory))
            # With no interface, a peer stays on loopback.
            key = Path(stores, "key")
            key.write_text(secrets.token_hex(32))
            group = f"multicast://239.251.{random.randrange(256)}.1:7400?key-file={key}"
            group += f"&dir={stores}"
            in_memory, board = (
                url_of(self.serve(MEMORY_URL)),
                url_of(self.tool("resource", MEMORY_URL)),
            )
            ways = {
                "pfjm": [in_memory, in_memory],
                "multicast": [
                    url_of(self.serve(f"{group}/a&name=a")),
                    url_of(self.serve(f"{group}/b&require=a")),
                ],
                "property": [board, board, "--property"],
            }
            for live in AUDIENCES:
                for size in sizes:
                    for way, where in ways.items():
                        shape = [f"--live={live}", f"--bytes={size}", f"--count={self.count}"]
                        figures.add(f"{live} {size}", way, self.rate("callbacks", *where, *shape))

    def with_a_crowd(self, figures: Figures) -> None:
        live = self.crowd * 9 // 10
        for contender, dead in [("alone", 0), ("beside the dead", self.crowd - live)]:
            with (
                tempfile.TemporaryDirectory(dir=self.directory) as store,
                started(self.serve(f"file:{store}")) as ours,
            ):
                shape = [
                    f"--live={live}",
                    f"--dead={dead}",
                    "--bytes=128",
                    f"--count={self.count // 10}",
                ]
                sample = self.rate("callbacks", ours.first_line, ours.first_line, *shape)
                figures.add("crowd", contender, {**sample, MEMORY: ours.peak_memory_bytes()})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="runs of each contender (3)")
    parser.add_argument("--smoke", type=Path, metavar="DIR", help="tiny runs of the binaries there")
    parser.add_argument("--dir", type=Path, default=REPOSITORY / "target", help="for the stores")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="draw the chart here")
    arguments = parser.parse_args()
    # Unwinding stops the processes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    figures = Figures()
    try:
        arguments.dir.mkdir(parents=True, exist_ok=True)
        if arguments.smoke:
            race, warm_up, sizes = (
                Race(arguments.smoke, arguments.dir, 0.1, 20, 20),
                0.1,
                SIZES[::8],
            )
        else:
            build_release()
            race, warm_up, sizes = (
                Race(release_directory(), arguments.dir, 3, 1000, 1000),
                30,
                SIZES,
            )
        with idle_cxf() as cxf:
            race.rate("round-trips", cxf, warm_up)
            for _ in range(arguments.rounds):
                race.round_trips(figures, cxf)
        for _ in range(arguments.rounds):
            race.callbacks(figures, sizes)
            race.with_a_crowd(figures)
    except (BenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(soap_report.markdown(figures, sizes))
    if arguments.svg:
        arguments.svg.write_text(soap_report.svg(figures, sizes))
    return 0


if __name__ == "__main__":
    sys.exit(main())
