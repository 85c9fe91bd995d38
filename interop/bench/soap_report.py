"""The tables and the chart of the SOAP benchmark."""

import math
from collections.abc import Iterator, Sequence

from chart import INK, text
from figures import MEMORY, RATE, Figures, show, three_digits
from report import table

SIZES: Sequence[int] = (1, 2, 8, 32, 128, 512, 2048, 8192, 32768)
AUDIENCES = {1: "one to one", 3: "one to three"}
WAYS = {
    "pfjm": ("PFJM WS, mem://", "#e8590c"),
    "multicast": ("PFJM WS, multicast://", "#2a9d8f"),
    "property": ("Resource property, mem://", "#3b82d6"),
}
TRIPS = {
    "echo": "Bare hyper echo",
    "publish": "`publish`, one at a time",
    "cxf": "A CXF endpoint that does nothing",
    "pipelined": "`soap://`, pipelined",
    "queue": "`soap://`, a non-persistent queue, one to one",
}

PANEL_WIDTH, PLOT_WIDTH, PLOT_HEIGHT, LEFT, TOP = 440, 350, 240, 70, 36


def median(figures: Figures, workload: str, contender: str, metric: str = RATE) -> float:
    value = figures.median(workload, contender, metric)
    assert value is not None
    return value


def kilobytes(figures: Figures, live: int, size: int, way: str) -> float:
    return median(figures, f"{live} {size}", way) * size / 1000


def markdown(figures: Figures, sizes: Sequence[int]) -> str:
    trips = [[label, show(RATE, median(figures, "trips", name))] for name, label in TRIPS.items()]
    for label, contender in [("", "alone"), (", beside 100 dead ones", "beside the dead")]:
        rate = show(RATE, 900 * median(figures, "crowd", contender))
        memory = show(MEMORY, median(figures, "crowd", contender, MEMORY))
        trips.append([f"Callbacks to 900 subscriptions on `file:`{label}", f"{rate} in {memory}"])
    columns = [(live, way) for live in AUDIENCES for way in WAYS]
    head = ["Bytes", *(f"{WAYS[way][0]}, to {live}" for live, way in columns)]
    rates = [
        [f"{size:,}", *(three_digits(kilobytes(figures, live, size, way)) for live, way in columns)]
        for size in sizes
    ]
    return f"{table(['128-byte bodies', 'Rate'], trips)}\n\n{table(head, rates)}"


def panel(
    figures: Figures, sizes: Sequence[int], live: int, left: int, decades: range
) -> Iterator[str]:
    def x(size: int) -> float:
        return left + PLOT_WIDTH * math.log(size) / math.log(max(sizes))

    def y(rate: float) -> float:
        return TOP + PLOT_HEIGHT * (decades[-1] - math.log10(rate)) / (len(decades) - 1)

    yield text(left, TOP - 16, f"{AUDIENCES[live]}: KB/s by bytes in a body", ' font-weight="bold"')
    for rate in (10.0**decade for decade in decades):
        yield f'<path d="M{left} {y(rate):.0f}h{PLOT_WIDTH}" stroke="{INK}" opacity="0.3"/>'
        yield text(left - 6, y(rate) + 4, three_digits(rate), ' text-anchor="end"')
    for size in sizes:
        yield text(x(size), TOP + PLOT_HEIGHT + 16, f"{size:,}", ' text-anchor="middle"')
    for way, (_, colour) in WAYS.items():
        points = " ".join(
            f"{x(size):.0f},{y(kilobytes(figures, live, size, way)):.0f}" for size in sizes
        )
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'


def svg(figures: Figures, sizes: Sequence[int]) -> str:
    logs = [
        math.log10(kilobytes(figures, n, size, way))
        for n in AUDIENCES
        for size in sizes
        for way in WAYS
    ]
    decades = range(math.floor(min(logs)), math.ceil(max(logs)) + 1)
    width, height = 2 * PANEL_WIDTH + 10, TOP + PLOT_HEIGHT + 52
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img"'
        f' viewBox="0 0 {width} {height}" fill="{INK}"'
        ' font-family="system-ui, sans-serif" font-size="12">',
        "<title>From publish to callback, on logarithmic scales</title>",
    ]
    for column, live in enumerate(AUDIENCES):
        elements += panel(figures, sizes, live, LEFT + column * PANEL_WIDTH, decades)
    for column, (label, colour) in enumerate(WAYS.values()):
        elements.append(text(LEFT + 220 * column, height - 10, f"— {label}", f' fill="{colour}"'))
    return "\n".join([*elements, "</svg>\n"])
