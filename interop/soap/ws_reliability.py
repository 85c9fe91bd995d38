"""A sender of WS-Reliability 1.1, of which no maintained stack exists."""

import contextlib
import http.client
import time
import uuid
import xml.etree.ElementTree as ET
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Literal

from stream import RELIABILITY, envelope, notify
from support import PATIENCE, Answer, Headers, Listener, post, record

WINDOW = 8

Pattern = Literal["Response", "Poll", "Callback"]


class Group(Listener):
    """Sends one ordered group, and listens for its callbacks."""

    def __init__(self, target: str, pattern: Pattern) -> None:
        self._target, self._pattern = target, pattern
        self._id = f"mid:{uuid.uuid4()}@example.org"
        self.expiry = datetime.now(UTC) + timedelta(hours=1)
        self._acknowledged: set[int] = set()
        # The ways in which acknowledgements came.
        self.channels: set[Pattern] = set()
        super().__init__()

    def send_all(self, count: int) -> None:
        """Keeps several messages in flight, so that they overtake each other."""
        deadline = time.monotonic() + PATIENCE
        with ThreadPoolExecutor(WINDOW) as pool:
            while waiting := [n for n in range(count) if n not in self._acknowledged]:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"message {waiting[0]} is never acknowledged")
                list(pool.map(lambda n: self.send(n, n == count - 1), waiting[:WINDOW]))
                if self._pattern == "Poll":
                    self._poll()

    def send(self, number: int, is_last: bool) -> None:
        reply_to = f"<r:ReplyTo><r:BareURI>{self.url}</r:BareURI></r:ReplyTo>"
        request = (
            f'<r:Request xmlns:r="{RELIABILITY}" s:mustUnderstand="1">'
            f'<r:MessageId groupId="{self._id}">'
            f'<r:SequenceNum number="{number}" last="{str(is_last).lower()}"/></r:MessageId>'
            f"<r:ExpiryTime>{self.expiry.isoformat()}</r:ExpiryTime>"
            f"<r:ReplyPattern><r:Value>{self._pattern}</r:Value>"
            f"{reply_to if self._pattern == 'Callback' else ''}</r:ReplyPattern>"
            "<r:AckRequested/><r:DuplicateElimination/><r:MessageOrder/></r:Request>"
        )
        self._post(envelope(notify(number), request), "Response")

    def _poll(self) -> None:
        request = (
            f'<r:PollRequest xmlns:r="{RELIABILITY}" s:mustUnderstand="1">'
            f'<r:RefToMessageIds groupId="{self._id}"/></r:PollRequest>'
        )
        self._post(envelope("", request), "Poll")

    def _post(self, request: str, channel: Pattern) -> None:
        with contextlib.suppress(OSError, http.client.HTTPException):
            status, reply = post(self._target, request)
            assert status in (200, 202), reply
            if reply:
                self._note(reply, channel)

    def answer(self, method: str, path: str, headers: Headers, body: bytes) -> Answer | None:
        # A kill can cut a callback short.
        with contextlib.suppress(ET.ParseError):
            self._note(body, "Callback")
            record(body)
        return 202, [], b""

    def _note(self, reply: bytes, channel: Pattern) -> None:
        path = f".//{{{RELIABILITY}}}SequenceReplies[@groupId='{self._id}']/{{*}}ReplyRange"
        for run in ET.fromstring(reply).iterfind(path):
            assert "fault" not in run.attrib, reply
            self.channels.add(channel)
            self._acknowledged.update(range(int(run.attrib["from"]), int(run.attrib["to"]) + 1))
