"""Four hosts on a bridge, in network namespaces that reach nothing else. Needs root."""

import json
import os
import secrets
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote, urlencode

from processes import BenchError, Command, describe, output_of

HOSTS = range(4)
PUBLISHER, *SUBSCRIBERS = HOSTS
PATIENCE_SECONDS = 180


def address(host: int) -> str:
    return f"10.77.0.{host + 1}"


class Process:
    """A program on one of the hosts."""

    def __init__(self, command: Command, stdout: IO[bytes] | int) -> None:
        self.command = command
        self._said = ""
        self.popen = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=stdout, stderr=subprocess.PIPE, bufsize=0
        )

    def _line(self, pipe: IO[bytes] | None) -> str:
        assert pipe is not None
        if not select.select([pipe], [], [], PATIENCE_SECONDS)[0]:
            raise BenchError(f"{describe(self.command)} has said nothing for too long")
        if line := pipe.readline():
            return line.decode()
        raise self._failure()

    def _failure(self) -> BenchError:
        assert self.popen.stderr is not None
        said = self._said + self.popen.stderr.read().decode()
        return BenchError(f"{describe(self.command)} exited with {self.popen.wait()}\n{said}")

    def when_ready(self) -> "Process":
        while (line := self._line(self.popen.stderr)) != "ready\n":
            self._said += line
        return self

    def read_line(self) -> str:
        return self._line(self.popen.stdout)

    def read_warning(self) -> str:
        return self._line(self.popen.stderr)

    def write(self, text: str) -> None:
        assert self.popen.stdin is not None
        unwritten = memoryview(text.encode())
        while unwritten:
            unwritten = unwritten[os.write(self.popen.stdin.fileno(), unwritten) :]

    def finish(self, *allowed_codes: int) -> int:
        """Ends the input, and waits for an exit with 0 or one of those codes."""
        assert self.popen.stdin is not None
        self.popen.stdin.close()
        code = self.popen.wait(PATIENCE_SECONDS)
        if code not in (0, *allowed_codes):
            raise self._failure()
        return code

    def signal(self, number: signal.Signals) -> None:
        self.popen.send_signal(number)

    def peak_memory_bytes(self) -> int:
        status = Path(f"/proc/{self.popen.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024

    def kill(self) -> None:
        self.popen.kill()
        with suppress(BrokenPipeError):
            self.popen.__exit__(None, None, None)


class Lan:
    def __init__(self, directory: Path, cleanup: ExitStack) -> None:
        self.directory = directory
        self._cleanup = cleanup
        self._prefix = f"jms-{secrets.token_hex(4)}"
        self._switch = self._add_namespace("switch")
        self._ip(self._switch, "link add br0 type bridge mcast_snooping 0")
        self._ip(self._switch, "link set br0 up")
        self._hosts = [self._add_host(host) for host in HOSTS]
        (directory / "key").write_text(secrets.token_hex(32))

    def _add_namespace(self, name: str) -> str:
        namespace = f"{self._prefix}-{name}"
        output_of(["ip", "netns", "add", namespace])
        self._cleanup.callback(output_of, ["ip", "netns", "delete", namespace])
        return namespace

    def _add_host(self, host: int) -> str:
        namespace = self._add_namespace(str(host))
        self._ip(self._switch, f"link add p{host} type veth peer name v0 netns {namespace}")
        self._ip(self._switch, f"link set p{host} master br0 up")
        self._ip(namespace, f"addr add {address(host)}/24 dev v0")
        self._ip(namespace, "link set v0 up")
        self._ip(namespace, "link set lo up")
        self._ip(namespace, "route add 224.0.0.0/4 dev v0")
        return namespace

    @staticmethod
    def _ip(namespace: str, arguments: str) -> str:
        return output_of(["ip", "-n", namespace, *arguments.split()])

    def _on(self, host: int, command: Command) -> Command:
        return ["ip", "netns", "exec", self._hosts[host], *command]

    def start(
        self, host: int, command: Command, stdout: IO[bytes] | int = subprocess.PIPE
    ) -> Process:
        process = Process(self._on(host, command), stdout)
        self._cleanup.callback(process.kill)
        return process

    def url(self, host: int, parameters: Mapping[str, str] | None = None) -> str:
        own = {"dir": self.directory / f"peer{host}", "key-file": self.directory / "key"}
        query = {**own, "interface": address(host), **(parameters or {})}
        return f"multicast://239.255.77.1:7400?{urlencode(query, quote_via=quote)}"

    def split_bursts(self) -> None:
        """Makes each datagram cross the bridge alone, as it would a wire."""
        for namespace in self._hosts:
            self._ip(namespace, "link set v0 gso_max_segs 1")

    def set_mtu(self, host: int, mtu: int) -> None:
        self._ip(self._hosts[host], f"link set v0 mtu {mtu}")

    def lose(self, percent: int) -> None:
        """Each host drops so many of the packets that reach it, before any reassembly."""
        self.split_bursts()
        rules = (
            "add table inet loss;"
            "add chain inet loss c { type filter hook prerouting priority -500; };"
            f"add rule inet loss c ip protocol udp numgen random mod 100 < {percent} counter drop"
        )
        # Large datagrams that lost a fragment must not fill the kernel's memory for them.
        fragments = "cd /proc/sys/net/ipv4; echo 1 >ipfrag_time; echo 268435456 >ipfrag_high_thresh"
        for host in HOSTS:
            output_of(self._on(host, ["nft", rules]))
            output_of(self._on(host, ["sh", "-ec", fragments]))

    def dropped(self, host: int) -> int:
        rules = output_of(self._on(host, ["nft", "list", "ruleset"]))
        return int(rules.split("counter packets")[1].split()[0])

    def set_cut_off(self, host: int, is_cut_off: bool) -> None:
        self._ip(self._switch, f"link set p{host} {'nomaster' if is_cut_off else 'master br0'}")

    def bytes_sent(self, host: int) -> int:
        (link,) = json.loads(self._ip(self._hosts[host], "-json -stats link show v0"))
        return int(link["stats64"]["tx"]["bytes"])


@contextmanager
def lan(parent: Path | None = None) -> Iterator[Lan]:
    """Its processes are killed, and its namespaces and directory removed, at the end."""
    if os.geteuid() != 0:
        raise BenchError("making network namespaces needs root")
    with ExitStack() as cleanup:
        directory = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lan-", dir=parent))
        yield Lan(Path(directory).resolve(), cleanup)


def wait_until(what: str, has_happened: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not has_happened():
        if time.monotonic() > deadline:
            raise BenchError(f"waited in vain until {what}")
        time.sleep(0.02)
