"""Draws the README's chart from the tables of docs/benchmarks.md."""

from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

_DOCS = Path(__file__).parents[1] / "docs"
_OURS = "#0b6bcb"
_THEIRS = "#a9b1ba"


class Panel(NamedTuple):
    title: str
    heading: str  # Of its column. The first table that has one is taken.
    style: str


PANELS = [
    Panel("Seconds for a tree", "Per tree, s", "{:.3f}"),
    Panel("Seconds to prepare", "Prepare, s", "{:.0f}"),
    Panel("Peak memory, MiB", "Peak, MiB", "{:,.0f}"),
]


def figures(heading: str) -> dict[str, float]:
    """By contestant."""
    for paragraph in (_DOCS / "benchmarks.md").read_text().split("\n\n"):
        head, *rows = ([c.strip() for c in line.split("|")] for line in paragraph.split("\n"))
        if heading in head:
            return {row[1]: float(row[head.index(heading)].replace(",", "")) for row in rows[1:]}
    raise LookupError(f"No table has the column {heading!r}.")


def draw() -> Figure:
    figure = Figure(figsize=(9, 2.1), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(PANELS), sharey=True), PANELS, strict=True):
        values = figures(panel.heading)
        colours = [_OURS if name.startswith("ooc-boost") else _THEIRS for name in values]
        bars = axes.barh([*values], [*values.values()], color=colours)
        axes.bar_label(bars, fmt=panel.style, padding=3)
        axes.set(xticks=[], xlim=(0, 1.25 * max(values.values())), ylim=(len(values) - 0.5, -0.5))
        axes.set_title(panel.title, loc="left", fontsize=11)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    return figure


if __name__ == "__main__":
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ooc-boost"}):
        draw().savefig(_DOCS / "speed.svg", metadata={"Date": None, "Creator": None})
