"""Tests of the ratios, the verdicts, the reports and the measuring of children."""

import sys
import unittest
from xml.etree import ElementTree

import chart
import report
from figures import LIMIT, MEGABYTE, MEMORY, OURS, P50, P99, RATE, Figures
from processes import BenchError, Child, run, run_for_memory
from targets import TARGETS, Verdict

MET, MISSED, NOT_MEASURED = Verdict.MET, Verdict.MISSED, Verdict.NOT_MEASURED


def rates(workload: str, **samples: list[float]) -> Figures:
    figures = Figures()
    for contender, values in samples.items():
        for value in values:
            figures.add(workload, contender, {RATE: value})
    return figures


def outcomes(figures: Figures, workload: str) -> list[tuple[float | None, Verdict]]:
    return [
        (target.measure.evaluate(figures), target.verdict(figures))
        for target in TARGETS
        if target.measure.workload == workload
    ]


class Verdicts(unittest.TestCase):
    def test_ratios_are_of_medians_and_a_bound_is_met_when_reached(self) -> None:
        figures = rates(
            "queue", jms=[1, 400, 9000], limit=[800, 700, 5000], classic=[100], artemis=[50]
        )
        self.assertEqual(outcomes(figures, "queue"), [(0.5, MET), (4, MET)])

    def test_the_faster_broker_is_the_opponent(self) -> None:
        figures = rates("durable-tx", jms=[300], limit=[1000], classic=[10], artemis=[100])
        self.assertEqual(outcomes(figures, "durable-tx"), [(0.3, MISSED), (3, MISSED)])

    def test_each_latency_is_compared_with_the_lowest(self) -> None:
        figures = Figures()
        figures.add("request", OURS, {P50: 2, P99: 20})
        figures.add("request", "classic", {P50: 8, P99: 400})
        figures.add("request", "artemis", {P50: 100, P99: 40})
        self.assertEqual(outcomes(figures, "request"), [(0.25, MET), (0.5, MISSED)])

    def test_beating_one_broker_says_nothing_without_the_other(self) -> None:
        figures = rates("queue", jms=[1000], limit=[1000], artemis=[1])
        self.assertEqual(outcomes(figures, "queue"), [(1, MET), (None, NOT_MEASURED)])

    def test_no_target_is_judged_without_figures(self) -> None:
        self.assertEqual({target.verdict(Figures()) for target in TARGETS}, {NOT_MEASURED})

    def test_a_backlog_is_judged_by_megabytes_and_by_its_own_baseline(self) -> None:
        figures = Figures()
        figures.add("backlog-1m", OURS, {MEMORY: 129e6, "open_seconds": 1, "read_seconds": 2})
        figures.add("backlog-1m", OURS, {"cold_open_seconds": 8, "cold_read_seconds": 4})
        self.assertEqual(outcomes(figures, "backlog-1m"), [(129, MISSED), (0.5, MET), (2, MISSED)])

    def test_zero_is_a_result(self) -> None:
        figures = Figures()
        figures.add("idle", OURS, {"cpu_share": 0})
        self.assertEqual(outcomes(figures, "idle"), [(0, MET)])


class Reports(unittest.TestCase):
    def test_tables_give_the_figure_the_ratio_and_the_verdict(self) -> None:
        figures = rates("queue", jms=[1.2e6], limit=[3e6])
        text = " ".join(report.markdown(figures, ["queue"], []).split())
        self.assertIn("| `queue` | messages | 1.2M/s | 3M/s | | |", text)
        self.assertIn("| 0.4× | ≥ 0.5× | missed |", text)
        self.assertNotIn("fanout", text)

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
