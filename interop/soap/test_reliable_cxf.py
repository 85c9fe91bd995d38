"""CXF at the other end of WS-ReliableMessaging, through losses and kills of our server."""

import subprocess
import unittest

import maven
from faults import Saboteur
from stream import (
    COUNT,
    IMPATIENT,
    RM_2005,
    RM_2007,
    TOPIC,
    WHOLE,
    Witness,
    address_in,
    call,
    notify,
    numbers_in,
    publish_while_paused,
    subscribe,
)
from support import PATIENCE, Program, Server, reserve_port, wait_until

NOTIFY = "http://docs.oasis-open.org/wsn/bw-2/NotificationConsumer/Notify"
PFJM = "urn:jms-api:pfjm-ws:1"
# CXF does not repeat these.
HANDSHAKE = rb"/(CreateSequence|CloseSequence|LastMessage)<"


def java(program: str, *arguments: str) -> list[str]:
    classes = maven.build("cxf-rm")
    return ["java", *maven.QUICK_START, "-cp", classes, f"interop.{program}", *arguments]


class FromCxf(unittest.TestCase):
    def send(self, bodies, *arguments):
        done = subprocess.run(
            java("Sender", *arguments),
            input="\n".join(bodies),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        self.assertEqual(done.returncode, 0, done.stderr[-4000:])
        return done.stdout

    def check_notify(self, protocol):
        with (
            Server() as server,
            Saboteur(server.url, ["replies"], [server] * 2, spared=HANDSHAKE) as proxy,
        ):
            witness = Witness(server)
            self.send(map(notify, range(COUNT)), f"{proxy.url}/broker", protocol, NOTIFY, "one-way")
            self.assertEqual(witness.take_after_sentinel(), WHOLE)
            self.assertEqual(proxy.refusals, [])
            proxy.check_damage()

    def test_notify(self):
        self.check_notify(RM_2007)

    def test_notify_in_2005(self):
        self.check_notify(RM_2005)

    def test_pfjm_publish(self):
        with (
            Server() as server,
            Saboteur(server.url, ["replies"], [server] * 2, spared=HANDSHAKE) as proxy,
        ):
            witness = Witness(server)
            create = pfjm("createJMSPublisherService", f"<topic>{TOPIC}</topic>")
            publisher = address_in(call(f"{server.url}/factory", create), "publisherReference")
            replies = self.send(
                (pfjm("publish", f"<message>item-{n}</message>") for n in range(COUNT)),
                publisher.replace(server.url, proxy.url),
                RM_2007,
                f"{PFJM}/publish",
                "two-way",
            )
            self.assertEqual(witness.take_after_sentinel(), WHOLE)
            self.assertGreater(replies.count("publishResponse xmlns"), COUNT / 2)
            proxy.check_damage()


def pfjm(operation: str, content: str) -> str:
    return f'<{operation} xmlns="{PFJM}">{content}</{operation}>'


class ToCxf(unittest.TestCase):
    def check(self, protocol):
        url = f"http://127.0.0.1:{self.enterContext(reserve_port()).getsockname()[1]}"
        printed = self.enterContext(Program(*java("Receiver", f"{url}/sink", protocol))).log
        with Server(*IMPATIENT) as server, Saboteur(url, ["requests"], [server] * 3) as proxy:
            publish_while_paused(server, subscribe(server, f"{proxy.url}/sink", protocol))
            wait_until("the sentinel arrives", lambda: f"item-{COUNT}<" in printed.read_text())
            self.assertEqual(numbers_in(printed.read_text()), WHOLE)
            # CXF acknowledges before it delivers, so a second sequence could overtake the first.
            self.assertEqual(len(proxy.sequences), 1)
            proxy.check_damage()

    def test_callbacks(self):
        self.check(RM_2007)

    def test_callbacks_in_2005(self):
        self.check(RM_2005)
