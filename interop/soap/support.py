"""What the checks share: our server, a proxy that can lose things, and a plain consumer.

Every envelope of ours that passes through them is written to the folder that
JMS_ENVELOPES names, if it is set, to be validated afterwards.
"""

import contextlib
import hashlib
import http.client
import os
import random
import signal
import socket
import subprocess
import tempfile
import threading
import time
import unittest
from collections.abc import Callable, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

HERE = Path(__file__).resolve().parent
BINARIES = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parents[1] / "target")) / "debug"
JMS = Path(os.environ.get("JMS", BINARIES / "jms"))
PEER = BINARIES / "jms-soap-peer"
# For what must happen. Nothing here is timed.
PATIENCE = 120

Headers = list[tuple[str, str]]
Answer = tuple[int, Headers, bytes]


def record(envelope: bytes) -> None:
    folder = os.environ.get("JMS_ENVELOPES")
    if folder and b":Envelope" in envelope[:200]:
        Path(folder, hashlib.sha256(envelope).hexdigest()[:24] + ".xml").write_bytes(envelope)


def official_schemas() -> Path:
    """They are other people's, so they are not in this repository."""
    folder = os.environ.get("WSN_SCHEMAS")
    if not folder:
        raise unittest.SkipTest("WSN_SCHEMAS does not name the folder of the official schemas")
    return Path(folder).resolve()


def run(*command: str | Path) -> str:
    """Gives what a command prints, which is shown only if it fails."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    if done.returncode:
        raise AssertionError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def wait_until(what: str, is_so: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting until {what}")
        time.sleep(0.02)


def reserve_port() -> socket.socket:
    """Bound and not listening, so connections are refused and nobody else is given the port."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class Server(contextlib.AbstractContextManager["Server"]):
    """`jms serve` on a store of its own, which keeps its port across restarts."""

    def __init__(self, *flags: str) -> None:
        self._directory = tempfile.TemporaryDirectory()
        self._port = reserve_port()
        self._flags = flags
        self.address = f"127.0.0.1:{self._port.getsockname()[1]}"
        self.url = f"http://{self.address}"
        self.log = Path(self._directory.name, "log")
        self.start()

    def start(self) -> None:
        store = f"file:{self._directory.name}/store"
        command = [str(JMS), "--url", store, "serve", "--listen", self.address, *self._flags]
        with self.log.open("w") as log:
            self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        wait_until("the server is ready", self._is_ready)

    def _is_ready(self) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError(f"the server ended: {self.log.read_text()}")
        return "ready" in self.log.read_text().splitlines()

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self._process.send_signal(how)
        return self._process.wait(PATIENCE)

    def kill_and_restart(self) -> None:
        self.stop(signal.SIGKILL)
        self.start()

    def jms(self, *arguments: str, stdin: str = "") -> str:
        """Runs a command of ours against this server, and gives what it prints."""
        command = [str(JMS), "--url", f"soap://{self.address}", *arguments]
        return subprocess.run(
            command, input=stdin, stdout=subprocess.PIPE, text=True, check=True, timeout=PATIENCE
        ).stdout

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGKILL)
        self._port.close()
        self._directory.cleanup()


class Program(contextlib.AbstractContextManager["Program"]):
    """A server that prints `ready`, and runs until the block ends."""

    def __init__(self, *command: str | Path) -> None:
        self._directory = tempfile.TemporaryDirectory()
        self.log = Path(self._directory.name, "log")
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self._directory.name
            )
        try:
            self.wait_for("ready")
        except BaseException:
            self.__exit__()
            raise

    def wait_for(self, line: str) -> None:
        def is_printed() -> bool:
            if self._process.poll() is not None:
                raise RuntimeError(f"the program ended: {self.log.read_text()}")
            return line in self.log.read_text().splitlines()

        wait_until(f"{line} is printed", is_printed)

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._directory.cleanup()


class Listener(contextlib.AbstractContextManager["Listener"]):
    """An HTTP server on loopback. It can go down and come back on the same port."""

    def __init__(self) -> None:
        self._port = reserve_port()
        self.url = f"http://127.0.0.1:{self._port.getsockname()[1]}"
        self._http: ThreadingHTTPServer | None = None
        self.up()

    def answer(self, method: str, path: str, headers: Headers, body: bytes) -> Answer | None:
        """None drops the connection."""
        raise NotImplementedError

    def up(self) -> None:
        listener = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def serve(self) -> None:
                body, answer = self.body(), None
                if listener._http is self.server:
                    answer = listener.answer(self.command, self.path, self.headers.items(), body)
                if answer is None:
                    self.close_connection = True
                    return
                status, headers, body = answer
                self.send_response(status)
                for name, value in [*headers, ("Content-Length", str(len(body)))]:
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def body(self) -> bytes:
                if self.headers.get("Transfer-Encoding") != "chunked":
                    return self.rfile.read(int(self.headers.get("Content-Length", 0)))
                chunks = []
                while chunk := self.rfile.read(int(self.rfile.readline().split(b";")[0], 16) + 2)[
                    :-2
                ]:
                    chunks.append(chunk)
                return b"".join(chunks)

            def handle(self) -> None:
                # The other end may be killed at any moment.
                with contextlib.suppress(ConnectionError):
                    super().handle()

            def log_message(self, *_: object) -> None:
                pass

            do_GET = do_POST = serve  # noqa: N815

        class Http(ThreadingHTTPServer):
            request_queue_size = 256

        self._http = Http(self._port.getsockname(), Handler)
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()

    def down(self) -> None:
        http, self._http = self._http, None
        if http:
            http.shutdown()
            http.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.down()
        self._port.close()


class Consumer(Listener):
    """Takes our callbacks, and keeps each envelope."""

    def __init__(self) -> None:
        self.envelopes: list[bytes] = []
        super().__init__()

    def answer(self, method: str, path: str, headers: Headers, body: bytes) -> Answer | None:
        record(body)
        self.envelopes.append(body)
        return 202, [], b""


class Proxy(Listener):
    """Passes requests to `target`, losing a share of them and of their replies.

    It keeps the Host header, so the references that our server gives lead through it too.
    """

    def __init__(
        self,
        target: str,
        ours: Sequence[Literal["requests", "replies"]] = ("replies",),
        loss: float = 0,
        seed: int = 0,
    ) -> None:
        self._target, self._ours, self._random = urlsplit(target).netloc, ours, random.Random(seed)
        self.loss = loss
        self.passed = self.lost_requests = self.lost_replies = 0
        super().__init__()

    def answer(self, method: str, path: str, headers: Headers, body: bytes) -> Answer | None:
        if "requests" in self._ours:
            record(body)
        if self._random.random() < self.loss:
            self.lost_requests += 1
            return None
        try:
            status, headers, body = exchange(self._target, method, path, headers, body)
        except (OSError, http.client.HTTPException):
            return None
        if "replies" in self._ours:
            record(body)
        if self._random.random() < self.loss:
            self.lost_replies += 1
            return None
        self.passed += 1
        return status, headers, body


def exchange(address: str, method: str, path: str, headers: Headers, body: bytes) -> Answer:
    def end_to_end(pairs: Headers) -> Headers:
        own = {"connection", "content-length", "transfer-encoding", "expect", "date", "server"}
        own |= {"upgrade", "http2-settings"}
        return [(name, value) for name, value in pairs if name.lower() not in own]

    with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as connection:
        connection.request(method, path, body, dict(end_to_end(headers)))
        response = connection.getresponse()
        return response.status, end_to_end(response.getheaders()), response.read()


def post(url: str, envelope: str | bytes, content_type: str = "text/xml") -> tuple[int, bytes]:
    """Posts to a server of ours, and gives the status and the body."""
    parts, body = urlsplit(url), envelope.encode() if isinstance(envelope, str) else envelope
    status, _, body = exchange(
        parts.netloc, "POST", parts.path, [("Content-Type", content_type)], body
    )
    record(body)
    return status, body


def get(url: str) -> bytes:
    parts = urlsplit(url)
    status, _, body = exchange(parts.netloc, "GET", f"{parts.path}?{parts.query}", [], b"")
    if status != 200:
        raise RuntimeError(f"{url} answered {status}: {body!r}")
    return body
