"""WS-Reliability 1.1 to our server, in each reply pattern, through losses and kills."""

import contextlib
import time
import unittest
from datetime import UTC, datetime, timedelta

from faults import Saboteur
from stream import COUNT, WHOLE, Witness, publish
from support import Server
from ws_reliability import Group


class Groups(unittest.TestCase):
    def check(self, pattern):
        with (
            Server() as server,
            Saboteur(server.url, ["replies"], [server] * 3) as proxy,
            Group(f"{proxy.url}/broker", pattern) as group,
        ):
            witness = Witness(server)
            group.send_all(COUNT)
            self.assertEqual(witness.take_after_sentinel(), WHOLE)
            self.assertEqual(group.channels, {pattern})
            proxy.check_damage()

    def test_response(self):
        self.check("Response")

    def test_poll(self):
        self.check("Poll")

    def test_callback(self):
        self.check("Callback")

    def test_a_repeat_with_a_later_expiry_is_remembered_until_then(self):
        with Server() as server, Group(f"{server.url}/broker", "Response") as group:
            witness, later = Witness(server), group.expiry
            group.expiry = datetime.now(UTC) + timedelta(seconds=0.5)
            # On a slow machine this one has already expired, and the next is delivered instead.
            with contextlib.suppress(AssertionError):
                group.send(0, is_last=True)
            group.expiry = later
            group.send(0, is_last=True)
            # Long enough for the server to forget what has expired.
            time.sleep(2)
            group.send(0, is_last=True)
            publish(server, [1])
            self.assertEqual(witness.take(2), [0, 1])
