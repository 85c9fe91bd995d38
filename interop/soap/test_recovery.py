"""A plain callback consumer loses nothing to its own absence, or to a kill of the server."""

import unittest
import xml.etree.ElementTree as ET

from faults import Saboteur
from stream import (
    COUNT,
    IMPATIENT,
    WHOLE,
    WSA,
    numbers_in,
    publish,
    publish_while_paused,
    subscribe,
)
from support import Consumer, Server, wait_until


def arrivals(consumer: Consumer) -> list[tuple[int, str | None]]:
    """Each callback's number and wsa:MessageID, once the sentinel has come."""
    wait_until(
        "the sentinel arrives",
        lambda: consumer.envelopes and numbers_in(consumer.envelopes[-1].decode()) == [COUNT],
    )
    return [
        (number, ET.fromstring(envelope).findtext(f".//{{{WSA}}}MessageID"))
        for envelope in list(consumer.envelopes)
        for number in numbers_in(envelope.decode())
    ]


class Recovery(unittest.TestCase):
    def test_a_consumer_that_was_down_gets_everything_after_a_kill(self):
        with Server(*IMPATIENT) as server, Consumer() as consumer:
            subscribe(server, consumer.url)
            consumer.down()
            publish(server, WHOLE)
            wait_until("the server finds it down", lambda: "retried" in server.log.read_text())
            server.kill_and_restart()
            self.assertEqual(consumer.envelopes, [])
            consumer.up()
            self.assertEqual([number for number, _ in arrivals(consumer)], WHOLE)

    def test_a_repeat_has_the_same_message_id(self):
        with (
            Server(*IMPATIENT) as server,
            Consumer() as consumer,
            Saboteur(consumer.url, ["requests"], [server] * 3) as proxy,
        ):
            subscription = subscribe(server, proxy.url)
            publish_while_paused(server, subscription)
            came = arrivals(consumer)
            proxy.check_damage()
        distinct = list(dict.fromkeys(came))
        self.assertGreater(len(came), len(distinct))
        self.assertEqual([number for number, _ in distinct], WHOLE)
        self.assertEqual(len({name for _, name in distinct if name}), len(WHOLE))
