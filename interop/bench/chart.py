"""Draws the medians as SVG: a panel of bars for each comparison, each with its own scale."""

from collections.abc import Iterator, Sequence
from html import escape

from figures import LABELS, LIMIT, OURS, RATE, show
from report import METRIC_NAMES, Comparison

# Mid-tones on a transparent ground, since an image cannot know the theme of the page around it.
INK = "#767d86"
COLOURS = {OURS: "#e8590c", LIMIT: "#9199a1", "classic": "#3b82d6", "artemis": "#2a9d8f"}

MARGIN = 12
COLUMNS = 2
PANEL_WIDTH = 430
LABEL_WIDTH = 120
BAR_WIDTH = 220
LINE_HEIGHT = 19
PANEL_HEIGHT = (len(LABELS) + 2) * LINE_HEIGHT


def text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{escape(content)}</text>'


def panel(comparison: Comparison, left: int, top: int) -> Iterator[str]:
    better = "higher" if comparison.metric == RATE else "lower"
    title = f"{comparison.workload}: {METRIC_NAMES[comparison.metric]}, {better} is better"
    yield text(left, top, title, ' font-weight="bold"')
    longest = max(comparison.medians.values())
    start = left + LABEL_WIDTH
    for row, (contender, value) in enumerate(comparison.medians.items(), start=1):
        baseline = top + row * LINE_HEIGHT
        width = max(1, BAR_WIDTH * value / longest)
        yield text(start - 6, baseline, LABELS[contender], ' text-anchor="end"')
        yield (
            f'<rect x="{start}" y="{baseline - 11}" width="{width:.1f}" height="13"'
            f' fill="{COLOURS[contender]}"/>'
        )
        yield text(start + width + 6, baseline, show(comparison.metric, value))


def svg(comparisons: Sequence[Comparison], notes: Sequence[str]) -> str:
    elements = ["<title>The embedded provider beside its peers</title>"]
    top = bottom = MARGIN + LINE_HEIGHT
    for index, comparison in enumerate(comparisons):
        row, column = divmod(index, COLUMNS)
        elements += panel(comparison, MARGIN + column * PANEL_WIDTH, top + row * PANEL_HEIGHT)
        bottom = top + (row + 1) * PANEL_HEIGHT
    for line, note in enumerate(notes):
        elements.append(text(MARGIN, bottom + line * LINE_HEIGHT, note, ' font-size="11"'))
    width = 2 * MARGIN + COLUMNS * PANEL_WIDTH
    height = bottom + len(notes) * LINE_HEIGHT
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" role="img" fill="{INK}"'
        ' font-family="system-ui, sans-serif" font-size="12">'
    )
    return "\n".join([opening, *elements, "</svg>\n"])
