"""Runs child processes and reads their results."""

import json
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from figures import MEMORY, SECONDS, Sample

Command = Sequence[str | Path]

PATIENCE_SECONDS = 900


class BenchError(Exception):
    """A failure that is reported in one line."""


def describe(command: Command) -> str:
    return shlex.join(map(str, command))


def output_of(command: Command, directory: Path | None = None) -> str:
    """Runs a tool, and returns what it printed."""
    done = subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        raise BenchError(f"{describe(command)} exited with {done.returncode}\n{done.stdout}")
    return done.stdout


def parse(line: str) -> dict[str, float]:
    """The numbers in a contender's line of JSON."""
    try:
        fields = json.loads(line)
    except json.JSONDecodeError:
        fields = None
    if not isinstance(fields, dict):
        raise BenchError(f"expected a JSON object, got {line!r}")
    return {name: float(value) for name, value in fields.items() if isinstance(value, int | float)}


class Child:
    """A contender's process, which is killed with its descendants if it hangs or the run ends."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, process_group=0
        )

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()
        with suppress(BrokenPipeError):
            self._process.__exit__(None, None, None)

    def ask(self, request: str) -> Sample:
        """Sends a line, and reads the line that answers it."""
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        with self._watchdog():
            with suppress(BrokenPipeError):
                print(request, file=self._process.stdin, flush=True)
            answer = self._process.stdout.readline()
        if not answer:
            raise self._failure()
        return parse(answer)

    def finish(self, request: str = "") -> str:
        """Ends the input with `request`, and returns the rest of the output."""
        with self._watchdog():
            answer, _ = self._process.communicate(request)
        if self._process.returncode != 0:
            raise self._failure()
        return answer

    def _failure(self) -> BenchError:
        return BenchError(f"{describe(self._command)} exited with {self._process.wait()}")

    @contextmanager
    def _watchdog(self) -> Iterator[None]:
        # A timeout on the wait itself would poll, and so blur a start-up of a few milliseconds.
        timer = threading.Timer(PATIENCE_SECONDS, self._kill)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _kill(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)


def run(command: Command, request: str = "") -> Sample:
    """A contender's result, with its time from launch to exit."""
    start = time.perf_counter()
    with Child(command) as child:
        answer = child.finish(request)
        seconds = time.perf_counter() - start
    return {**parse(answer), SECONDS: seconds}


def run_for_memory(command: Command, request: str = "") -> Sample:
    """A contender's result, with its peak resident memory.

    A child's ru_maxrss starts from its parent's, so GNU time, which is tiny, is the parent.
    """
    with tempfile.NamedTemporaryFile("r") as report:
        sample = run(["time", "--format=%M", f"--output={report.name}", *command], request)
        measured = int(report.read()) * 1024
    return {**sample, MEMORY: max(measured, sample.get(MEMORY, 0))}
