"""A reliable subscription delivers to a second server of ours, whatever befalls either."""

import unittest

from faults import Saboteur
from stream import (
    IMPATIENT,
    RELIABILITY,
    RM_2005,
    RM_2007,
    TOPIC,
    WHOLE,
    Witness,
    numbers_in,
    payload,
    publish,
    publish_while_paused,
    subscribe,
)
from support import Answer, Headers, Listener, Server, exchange, record, wait_until


class ToOurOwnServer(unittest.TestCase):
    def check(self, protocol):
        with (
            Server(*IMPATIENT) as source,
            Server() as sink,
            Saboteur(sink.url, ["requests", "replies"], [source, sink] * 2) as proxy,
        ):
            witness = Witness(sink)
            publish_while_paused(source, subscribe(source, f"{proxy.url}/broker", protocol))
            wait_until("the kills are over", lambda: len(proxy.kills) == 4)
            self.assertEqual(witness.take(), WHOLE)
            if protocol != RELIABILITY:
                self.assertEqual(len(proxy.sequences), 1)
            proxy.check_damage()

    def test_reliable_messaging(self):
        self.check(RM_2007)

    def test_reliable_messaging_of_2005(self):
        self.check(RM_2005)

    def test_ws_reliability(self):
        self.check(RELIABILITY)


class Gate(Listener):
    """Leads to whichever server is `behind` it, but never passes the message `BARRED`."""

    BARRED = 13

    def __init__(self, behind: Server) -> None:
        self.behind = behind
        self.has_barred = False
        self.requests: list[bytes] = []
        super().__init__()

    def answer(self, method: str, path: str, headers: Headers, body: bytes) -> Answer | None:
        record(body)
        self.requests.append(body)
        if numbers_in(body.decode()) == [self.BARRED]:
            self.has_barred = True
            return None
        answer = exchange(self.behind.address, method, path, headers, body)
        record(answer[2])
        return answer


class BrokenSequences(unittest.TestCase):
    def test_a_consumer_that_forgets_the_sequence_gets_the_rest(self):
        for protocol in (RM_2007, RM_2005, RELIABILITY):
            with (
                self.subTest(protocol),
                Server(*IMPATIENT) as source,
                Server() as first,
                Server() as second,
                Gate(first) as gate,
            ):
                subscribe(source, f"{gate.url}/broker", protocol)
                for gate.behind, numbers in (first, [0, 1, 2]), (second, [3, 4, 5]):
                    witness = Witness(gate.behind)
                    publish(source, numbers)
                    self.assertEqual(witness.take(3), numbers)

    def test_a_message_that_expires_after_it_is_numbered_holds_up_no_other(self):
        for protocol in (RM_2007, RM_2005, RELIABILITY):
            with self.subTest(protocol):
                self.check_expiry(protocol)

    def check_expiry(self, protocol):
        with Server(*IMPATIENT) as source, Server() as sink, Gate(sink) as gate:
            witness = Witness(sink)
            subscribe(source, f"{gate.url}/broker", protocol)
            publish(source, [0])
            fleeting = (payload(Gate.BARRED), "--ttl", "200ms", "--property", "WSN_Payload=xml")
            wait_until(
                "one is sent before it expires",
                lambda: gate.has_barred or source.jms("send", f"topic:{TOPIC}", *fleeting),
            )
            publish(source, [1, 2])
            self.assertEqual(witness.take(3), [0, 1, 2])
            if protocol != RELIABILITY:
                self.assertTrue(any(b"/TerminateSequence<" in one for one in gate.requests))
