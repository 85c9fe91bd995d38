"""Other makers' clients, each on its defaults, exchange messages with each other and with Rust.

A partner is given the server's address, its name and its peers' names. It logs in under its name,
consumes the queue `inbox.NAME` where `n > 0` and the topic `news`, answers requests on `ask.NAME`
with its name, and prints `ready`. At a line of input it sends each peer notes 0, 1 and 2, of which
the last is large, asks each peer, and sends one note to `news`. It prints a line for all that it
receives, and leaves when its input ends.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import unittest
from contextlib import ExitStack
from pathlib import Path

HERE = Path(__file__).resolve().parent
JMS = os.environ.get("JMS", str(HERE.parents[1] / "target/debug/jms"))
JAVA = [
    "java",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-cp",
    HERE / "java/target/partners.jar",
]
PARTNERS = {
    "qpid": [*JAVA, "partners.QpidPartner"],
    "spring": [*JAVA, "partners.SpringPartner"],
    "proton": [sys.executable, HERE / "proton_partner.py"],
    "rhea": ["node", HERE / "node/partner.js"],
    "go": [HERE / "go/target/partner"],
}
EVERYONE = [*PARTNERS, "rust"]
LETTERS = {0: 3, 1: 3, 2: 300_000}
PATIENCE_SECONDS = 240


def jms(*arguments, given=""):
    command = [JMS, *arguments]
    return subprocess.run(
        command,
        input=given,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=PATIENCE_SECONDS,
    ).stdout


def note(number):
    return (
        json.dumps({"text": "é" * LETTERS[number], "properties": {"sender": "rust", "n": number}})
        + "\n"
    )


class Clients(unittest.TestCase):
    def start(self, command):
        process = self.stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        watchdog = threading.Timer(PATIENCE_SECONDS, process.kill)
        watchdog.start()
        self.stack.callback(watchdog.cancel)
        self.stack.callback(process.kill)
        return process

    def setUp(self):
        self.stack = self.enterContext(ExitStack())
        home = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        for name in EVERYONE:
            jms("user", "add", name, "--users", home / "users", given="secret")
        grants = (
            'send = ["queue:inbox.*", "queue:ask.*", "topic:news"]\n'
            'receive = ["queue:*.{0}", "topic:news"]\n'
        )
        (home / "permissions").write_text(
            "".join(f"[{name}]\n{grants.format(name)}" for name in EVERYONE)
        )
        self.store = f"file:{home}/store"
        files = ["--users", home / "users", "--permissions", home / "permissions"]
        server = self.start([JMS, "--url", self.store, "serve", "--amqp", "127.0.0.1:0", *files])
        self.address = server.stdout.readline().strip().removeprefix("amqp://")

    def rust(self, *arguments, given=""):
        return jms("--url", f"amqp://rust:secret@{self.address}", *arguments, given=given)

    def play_rusts_part(self):
        for peer in PARTNERS:
            self.rust("send", f"inbox.{peer}", "--jsonl", given="".join(map(note, LETTERS)))
        self.rust("send", "topic:news", "--jsonl", given=note(1))
        for _ in PARTNERS:
            request = json.loads(self.rust("receive", "ask.rust", "--jsonl", "--count=1"))
            reply = {
                "text": "rust",
                "headers": {"JMSCorrelationID": request["headers"]["JMSCorrelationID"]},
            }
            self.rust("send", request["headers"]["JMSReplyTo"], "--jsonl", given=json.dumps(reply))

    def test_each_hears_from_every_other(self):
        partners = {
            name: self.start([*command, self.address, name, *EVERYONE])
            for name, command in PARTNERS.items()
        }
        for name, partner in partners.items():
            self.assertEqual(partner.stdout.readline(), "ready\n", name)
        for partner in partners.values():
            print(file=partner.stdin, flush=True)
        self.play_rusts_part()

        expected = [f"inbox {peer} {n} {LETTERS[n]}" for peer in EVERYONE for n in (1, 2)]
        expected += [f"news {peer} 1 3" for peer in EVERYONE]
        expected += [f"reply {peer} to-{peer}" for peer in EVERYONE]
        for name, partner in partners.items():
            heard = [partner.stdout.readline().strip() for _ in expected]
            self.assertCountEqual(heard, expected, name)
        for name, partner in partners.items():
            self.assertEqual((partner.communicate()[0], partner.returncode), ("", 0), name)

        lines = self.rust("receive", "inbox.rust", "--jsonl", f"--count={3 * len(PARTNERS)}")
        notes = [json.loads(line) for line in lines.splitlines()]
        self.assertCountEqual(
            [(one["properties"]["JMSXUserID"], one["text"].count("é")) for one in notes],
            [(peer, letters) for peer in PARTNERS for letters in LETTERS.values()],
        )
        # All that was selected has been acknowledged.
        for name in PARTNERS:
            left = jms("--url", self.store, "browse", f"inbox.{name}")
            self.assertEqual(left.splitlines(), ["ééé"] * len(EVERYONE), name)
