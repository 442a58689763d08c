"""The README's charts. Run as a program, it draws the bars from docs/benchmarks.md."""

from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

from ooc_storage.arrays import Array

_DOCS = Path(__file__).parents[1] / "docs"
_OURS = "#0b6bcb"
_THEIRS = "#a9b1ba"
_THEIR_LINES = "#6b7480"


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


def draw_losses(curves: dict[str, tuple[Array, Array]], target: float, path: Path) -> None:
    """Draw each contestant's held-out loss against its seconds of boosting."""
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, (seconds, losses) in curves.items():
        colour = _OURS if name.startswith("ooc-boost") else _THEIR_LINES
        style = "-" if "sample" in name else "--"
        axes.plot(seconds, losses, style, color=colour, label=name.replace("`", ""))
    axes.axhline(target, color=_THEIRS, linewidth=0.8, zorder=0)
    lowest = min(losses.min() for _, losses in curves.values())
    longest = max(seconds[-1] for seconds, _ in curves.values())
    axes.set(xscale="log", xlim=(3, 1.2 * longest), ylim=(lowest - 0.002, target + 0.03))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel="Seconds of boosting", ylabel="Held-out log loss")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(curves), frameon=False, fontsize=9)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ooc-boost"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    _save(draw(), _DOCS / "speed.svg")
