"""Tests of the ratios, the reports and the measuring of children."""

import sys
import unittest
from xml.etree import ElementTree

import chart
import report
from figures import LIMIT, MEGABYTE, MEMORY, OURS, P50, P99, RATE, Figures
from processes import BenchError, Child, run, run_for_memory


def rates(workload: str, **samples: list[float]) -> Figures:
    figures = Figures()
    for contender, values in samples.items():
        for value in values:
            figures.add(workload, contender, {RATE: value})
    return figures


class Reports(unittest.TestCase):
    def test_ratios_are_of_medians_and_to_the_faster_broker(self) -> None:
        figures = rates("queue", jms=[1, 400, 9000], limit=[800], classic=[100], artemis=[50])
        row = "| `queue` | 400/s | 800/s | 100/s | 50/s | 0.5× | 4× |"
        self.assertEqual(report.markdown(figures, []).splitlines()[2:], [row])

    def test_each_latency_is_compared_with_the_lowest(self) -> None:
        figures = Figures()
        figures.add("request", OURS, {P50: 2, P99: 20})
        figures.add("request", "classic", {P50: 8, P99: 400})
        figures.add("request", "artemis", {P50: 100, P99: 40})
        rows = report.markdown(figures, []).splitlines()[2:]
        self.assertEqual([row.split()[-2] for row in rows], ["0.25×", "0.5×"])

    def test_beating_one_broker_says_nothing_without_the_other(self) -> None:
        figures = rates("queue", jms=[1000], limit=[1000], artemis=[1])
        self.assertIn("| 1× |  |", report.markdown(figures, []))

    def test_a_large_workload_is_shown_in_its_unit_or_by_its_own_baseline(self) -> None:
        figures = Figures()
        figures.add("backlog-1m", OURS, {MEMORY: 129e6, "open_seconds": 1, "read_seconds": 2})
        figures.add("idle", OURS, {"cpu_share": 0})
        results = [row.split(" | ")[-1] for row in report.markdown(figures, []).splitlines()[2:]]
        self.assertEqual(results, ["129 MB |", "0.5× |", "0% of a core |"])

    def test_bars_are_in_proportion(self) -> None:
        comparison = report.Comparison("queue", RATE, {OURS: 1, LIMIT: 4})
        picture = ElementTree.fromstring(chart.svg([comparison], ["a <note> & more"]))
        ours, limit = (float(bar.attrib["width"]) for bar in picture.findall("{*}rect"))
        self.assertEqual(limit / ours, 4)


class Children(unittest.TestCase):
    def test_peak_memory_is_the_childs_own(self) -> None:
        ballast = b"x" * (100 * MEGABYTE)
        self.assertLess(run_for_memory(["echo", "{}"])[MEMORY], len(ballast) / 10)
        hungry = [sys.executable, "-c", f"b'x' * {len(ballast)}; print('{{}}')"]
        self.assertGreater(run_for_memory(hungry)[MEMORY], len(ballast))

    def test_a_failed_run_gives_no_figure(self) -> None:
        with self.assertRaisesRegex(BenchError, "exited with 3"):
            run(["sh", "-c", "echo {}; exit 3"])
        with self.assertRaisesRegex(BenchError, "expected a JSON object"):
            run(["echo", "done"])
        with Child(["false"]) as child, self.assertRaisesRegex(BenchError, "exited with 1"):
            child.ask("1 store")
