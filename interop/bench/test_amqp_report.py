"""The AMQP benchmark's verdicts, from figures that are made up."""

import unittest

from amqp_report import BARE, BARE_ONE_THREAD, QPID, verdicts
from figures import MEMORY, OURS, RATE, Figures


def met(rate: float, memory: float) -> list[bool]:
    figures = Figures()
    figures.add("queue", OURS, {RATE: rate, MEMORY: memory})
    figures.add("queue", BARE, {RATE: 50})
    figures.add("queue", BARE_ONE_THREAD, {RATE: 100})
    figures.add("queue", QPID, {RATE: 60, MEMORY: 300})
    return [is_met for _, _, is_met in verdicts(figures, "queue")]


class Verdicts(unittest.TestCase):
    def test_each_target_is_met_at_its_bound_and_missed_beyond_it(self) -> None:
        self.assertEqual(met(90, 30), [True, True, True])
        self.assertEqual(met(85, 31), [True, False, False])
        self.assertEqual(met(84, 30), [False, False, True])
