"""100,000 persistent messages reach three durable subscribers, once and in order, through faults.

Usage: JMS=path/to/jms python3 lan_faults.py [unittest's arguments]. Needs root, ip and nft.
"""

import json
import os
import signal
import unittest
from functools import partial
from pathlib import Path

from lan import HOSTS, PUBLISHER, SUBSCRIBERS, Lan, Process, address, lan, wait_until

MESSAGES = 100_000
STILL_WAITING = 3


def lines(first: int, end: int) -> str:
    return "".join(f"{number}\n" for number in range(first, end))


def has_text(output: Path, text: str) -> bool:
    return text in output.read_text()


class Subscriber:
    """A durable subscriber, with the output of each process that it has had."""

    def __init__(self, network: Lan, host: int, command: list[str]) -> None:
        self._network, self._host, self._command = network, host, command
        self.outputs: list[Path] = []
        self.start()

    def start(self) -> None:
        self.outputs.append(self._network.directory / f"out{self._host}.{len(self.outputs)}")
        with self.outputs[-1].open("wb") as output:
            self.process = self._network.start(self._host, self._command, output).when_ready()

    def last_number(self) -> int:
        with self.outputs[-1].open("rb") as output:
            output.seek(max(0, self.outputs[-1].stat().st_size - 4096))
            whole_lines = output.read().split(b"\n")[1:-1]
        return int(json.loads(whole_lines[-1])["text"]) if whole_lines else -1

    def wait_for(self, number: int) -> None:
        wait_until(f"host {self._host} had message {number}", lambda: self.last_number() >= number)


class Faults(unittest.TestCase):
    def setUp(self) -> None:
        self.lan = self.enterContext(lan())
        self.parameters: dict[str, str] = {}
        self.listens = False

    def jms(self, host: int, arguments: str) -> list[str]:
        listen = {"listen": f"{address(host)}:7401"} if self.listens else {}
        url = self.lan.url(host, {"name": f"host{host}", **listen, **self.parameters})
        return [os.environ["JMS"], "--url", url, *arguments.split()]

    def subscribe(self) -> list[Subscriber]:
        self.subscribers = [
            Subscriber(self.lan, host, self.jms(host, f"receive topic:t --durable s{host} --jsonl"))
            for host in SUBSCRIBERS
        ]
        return self.subscribers

    def publish(self, end: int) -> Process:
        """Sends the first messages, of which it drops any that it has sent before."""
        self.parameters["require"] = ",".join(f"host{host}" for host in HOSTS)
        command = self.jms(PUBLISHER, "send topic:t --lines --dedup-id run")
        del self.parameters["require"]
        publisher = self.lan.start(PUBLISHER, command)
        publisher.write(lines(0, end))
        return publisher

    def start_streaming(self) -> Process:
        """Returns in mid-stream, with more on its way."""
        publisher = self.publish(MESSAGES // 4)
        for subscriber in self.subscribers:
            subscriber.wait_for(100)
        publisher.write(lines(MESSAGES // 4, MESSAGES // 2))
        return publisher

    def finish(self, publisher: Process) -> None:
        if publisher.finish(STILL_WAITING) == STILL_WAITING:
            self.lan.start(PUBLISHER, self.jms(PUBLISHER, "peer")).when_ready()
        for subscriber in self.subscribers:
            subscriber.wait_for(MESSAGES - 1)
        for subscriber in self.subscribers:
            subscriber.process.signal(signal.SIGTERM)
        for subscriber in self.subscribers:
            subscriber.process.finish()
            self.check(subscriber)

    def check(self, subscriber: Subscriber) -> None:
        """Only a new process may go back, over what its predecessor had not acknowledged."""
        end = 0
        for output in subscriber.outputs:
            messages = [json.loads(line) for line in output.read_text().split("\n")[:-1]]
            numbers = [int(message["text"]) for message in messages]
            self.assertTrue(max(0, end - 1024) <= numbers[0] <= end, f"{numbers[0]} after {end}")
            self.assertTrue(numbers == list(range(numbers[0], numbers[-1] + 1)), output.name)
            for repeat in messages[: end - numbers[0]]:
                self.assertTrue(repeat["headers"]["JMSRedelivered"], repeat)
            end = numbers[-1] + 1
        self.assertEqual(end, MESSAGES)

    def lose(self, percent: int) -> None:
        self.lan.lose(percent)
        self.subscribe()
        self.finish(self.publish(MESSAGES))
        self.assertTrue(all(self.lan.dropped(host) > 0 for host in SUBSCRIBERS))

    def narrow(self, host: int) -> None:
        self.lan.split_bursts()
        self.lan.set_mtu(host, 1280)
        subscribers, text = self.subscribe(), "x" * 20_000
        publisher = self.publish(0)
        publisher.write(f"{text}\n")
        for output in (subscriber.outputs[-1] for subscriber in subscribers):
            wait_until(f"{output.name} had the message", partial(has_text, output, text))
        publisher.finish()

    def test_1_percent_loss(self) -> None:
        self.lose(1)

    def test_5_percent_loss(self) -> None:
        self.lose(5)

    def test_20_percent_loss(self) -> None:
        self.lose(20)

    def test_5_percent_loss_with_no_multicast_and_no_offload(self) -> None:
        self.listens = True
        seed = f"{address(SUBSCRIBERS[0])}:7401"
        self.parameters = {"group": "off", "offload": "off", "peers": seed}
        self.lose(5)

    def test_the_publisher_has_an_mtu_of_1280(self) -> None:
        self.narrow(PUBLISHER)

    def test_a_subscriber_has_an_mtu_of_1280(self) -> None:
        self.narrow(SUBSCRIBERS[0])

    def test_a_partition_that_outlasts_the_peer_timeout_and_heals(self) -> None:
        cut_off, *others = self.subscribe()
        publisher = self.start_streaming()
        self.lan.set_cut_off(SUBSCRIBERS[0], True)
        publisher.write(lines(MESSAGES // 2, MESSAGES))
        self.assertIn("was lost", cut_off.process.read_warning())
        for subscriber in others:
            subscriber.wait_for(MESSAGES - 1)
        self.assertLess(cut_off.last_number(), MESSAGES // 2)
        self.lan.set_cut_off(SUBSCRIBERS[0], False)
        self.finish(publisher)

    def test_the_publisher_is_killed(self) -> None:
        self.subscribe()
        self.start_streaming().kill()
        self.finish(self.publish(MESSAGES))

    def test_a_subscriber_is_killed(self) -> None:
        victim, *_ = self.subscribe()
        publisher = self.start_streaming()
        victim.process.kill()
        publisher.write(lines(MESSAGES // 2, MESSAGES * 3 // 4))
        victim.start()
        publisher.write(lines(MESSAGES * 3 // 4, MESSAGES))
        self.finish(publisher)

    def test_a_stalled_subscriber_does_not_hold_up_the_others(self) -> None:
        stalled, *others = self.subscribe()
        publisher = self.start_streaming()
        stalled.process.signal(signal.SIGSTOP)
        publisher.write(lines(MESSAGES // 2, MESSAGES))
        for subscriber in others:
            subscriber.wait_for(MESSAGES - 1)
        self.assertLess(stalled.last_number(), MESSAGES // 2)
        stalled.process.signal(signal.SIGCONT)
        self.finish(publisher)


if __name__ == "__main__":
    # Unwinding stops the processes and removes the namespaces.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    unittest.main()
