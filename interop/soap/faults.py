"""A proxy that loses a stream's messages, and kills servers in the middle of it."""

import random
import re
import threading
import time
from collections.abc import Sequence
from typing import Literal

from stream import COUNT, numbers_in
from support import Answer, Headers, Proxy, Server

LOSS = 0.1
# About as long as a server takes over one message.
LONGEST_FUSE = 0.006


class Saboteur(Proxy):
    """Kills and restarts each of `victims` in turn, at even steps through the stream.

    A kill races with the message that sets it off, so it falls somewhere else in each run.
    Requests that match `spared` are not lost.
    """

    def __init__(
        self,
        target: str,
        ours: Sequence[Literal["requests", "replies"]],
        victims: Sequence[Server],
        spared: bytes | None = None,
    ) -> None:
        self._victims, self._spared = victims, spared
        self._seen: set[int] = set()
        self._killing = threading.Lock()
        self._kills_begun = 0
        # How many of the stream's messages had come by each kill.
        self.kills: list[int] = []
        # Those of WS-ReliableMessaging that the stream's messages came in.
        self.sequences: set[bytes] = set()
        self.refusals: list[bytes] = []
        self._faithful = Proxy(target, ours)
        self._faithful.down()
        super().__init__(target, ours, LOSS, seed=random.randrange(1 << 32))

    def answer(self, method: str, path: str, headers: Headers, body: bytes) -> Answer | None:
        self.sequences.update(re.findall(rb":Sequence [^>]*><\w+:Identifier>([^<]+)", body))
        answer = self._pass_on(method, path, headers, body)
        if answer and answer[0] >= 300:
            self.refusals.append(answer[2])
        return answer

    def _pass_on(self, method: str, path: str, headers: Headers, body: bytes) -> Answer | None:
        if self._spared and re.search(self._spared, body):
            return self._faithful.answer(method, path, headers, body)
        # The stream waits for a restart, so that it cannot run out meanwhile.
        with self._killing:
            self._seen.update(numbers_in(body.decode()))
            victim = self._next_victim()
        if victim is None:
            return super().answer(method, path, headers, body)
        killer = threading.Thread(target=self._kill, args=(victim,))
        killer.start()
        answer = super().answer(method, path, headers, body)
        killer.join()
        return answer

    def _next_victim(self) -> Server | None:
        if self._kills_begun == len(self._victims):
            return None
        if len(self._seen) < COUNT * (self._kills_begun + 1) // (len(self._victims) + 1):
            return None
        self._kills_begun += 1
        return self._victims[self._kills_begun - 1]

    def _kill(self, victim: Server) -> None:
        time.sleep(random.uniform(0, LONGEST_FUSE))
        with self._killing:
            victim.kill_and_restart()
            self.kills.append(len(self._seen))

    def check_damage(self) -> None:
        """Fails unless the faults really happened."""
        assert self.lost_requests > 0, "no request was lost"
        assert self.lost_replies > 0, "no reply was lost"
        assert len(self.kills) == len(self._victims), f"the only kills were at {self.kills}"
        assert all(0 < seen < COUNT for seen in self.kills), f"the kills were at {self.kills}"

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._faithful.__exit__()
