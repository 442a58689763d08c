"""One tree, drawn from left to right so that long names have room."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from ooc_storage.errors import InputError, ParameterError
from ooc_storage.format.manifest import FeatureKind

from ..ensemble.tree import NO_CHILD, Tree
from ..features.base import Feature
from ..params import whole_number
from .canvas import Lettering, content_to_draw, pyplot, spelled

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TEXT_WIDTH = 26
_SHOWN_CATEGORIES = 4
_MOST_ENDS = 256
_COLUMN_INCHES = 2.9
_ROW_INCHES = 0.55
_MOMENTS = range(-62_135_596_800, 253_402_300_800)  # The years 1 to 9999.
_SPLIT = "#eef2f7"
_RISE = "#dcefdc"
_FALL = "#f8dede"
_CUT = "#ffffff"


def plot_tree(
    model: Any, *, tree_idx: int = 0, max_depth: int = 4, ax: "Axes | None" = None
) -> "Axes":
    """Draw the top levels of one tree, from left to right. This needs matplotlib.

    Parameters
    ----------
    model : Model, fitted estimator, str or path
        The model, or the path of its file.
    tree_idx : int, default 0
        The tree's number, from 0. Each round of a softmax model has one tree for each class.
    max_depth : int, default 4
        The most levels of splits to show. A picture with more than 256 branches is refused.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import ooc_boost as ob
    >>> ax = ob.plot_tree("model.json", tree_idx=1, max_depth=2)
    >>> ax.get_title()
    'Tree 1 of 5'
    >>> ax.figure.savefig("tree.svg")
    """
    plt = pyplot()
    content = content_to_draw(model)
    if not content.trees:
        raise InputError("The model has no trees.")
    number = whole_number(0, len(content.trees) - 1)("The tree's number", tree_idx)
    tree = content.trees[number]
    levels = tree.levels()[: whole_number(1)("max_depth", max_depth) + 1]
    places, ends = _places(tree, len(levels) - 1)
    if ends > _MOST_ENDS:
        raise ParameterError(
            f"That depth has {ends:,} branches, and {_MOST_ENDS} fit. Show fewer levels."
        )
    if ax is None:
        size = max(6, _COLUMN_INCHES * len(levels)), 1.2 + _ROW_INCHES * ends
        ax = plt.subplots(figsize=size, layout="constrained")[1]
    splits = [node for level in levels[:-1] for node in level.tolist() if node in tree.splits]
    tests = {
        node: _test(tree, node, content.features[tree.nodes["feature"][node]]) for node in splits
    }
    outputs = content.objective.outputs
    classes = content.label.classes
    own = f"class {classes[number % outputs] if classes else number % outputs}" * (outputs > 1)
    lettering = Lettering([own, *(text for test in tests.values() for text in test)])
    for node, place in places.items():
        record = tree.nodes[node]
        text = f"{record['value']:+.4g}"
        colour = _RISE if record["value"] >= 0 else _FALL
        if node in tests:
            text = "\n".join(lettering.fit(t, _TEXT_WIDTH, 2) for t in tests[node])
            colour = _SPLIT
            _draw_branches(ax, tree, node, places)
        elif record["left"] != NO_CHILD:
            text = "more splits"
            colour = _CUT
        box = {"boxstyle": "round,pad=0.35", "facecolor": colour, "edgecolor": "#8895a7"}
        text += ("\n" if node in tests else ", ") + f"cover {spelled(record['cover'])}"
        ax.text(*place, text, ha="center", va="center", fontsize=8, bbox=box, **lettering.style)
    ax.set(xlim=(-0.5, len(levels) - 0.5), ylim=(ends - 0.4, -0.6))
    ax.set_axis_off()
    title = f"Tree {number} of {len(content.trees):,}" + f", for {lettering.fit(own, 40)}" * bool(
        own
    )
    ax.set_title(title, **lettering.style)
    return ax


def _places(tree: Tree, deepest: int) -> tuple[dict[int, tuple[int, float]], int]:
    """Each node's depth and height, and the number of ends. "Yes" is above "no"."""
    places: dict[int, tuple[int, float]] = {}
    waiting = [(0, 0)]
    inner = []
    ends = 0
    while waiting:
        node, depth = waiting.pop()
        if tree.nodes["left"][node] == NO_CHILD or depth == deepest:
            places[node] = (depth, ends)
            ends = ends + 1
        else:
            inner.append((node, depth))
            waiting += [(child, depth + 1) for child in _yes_and_no(tree, node)[::-1]]
    for node, depth in reversed(inner):
        places[node] = depth, sum(places[child][1] for child in _yes_and_no(tree, node)) / 2
    return places, ends


def _yes_and_no(tree: Tree, node: int) -> tuple[int, int]:
    left = int(tree.nodes["left"][node])
    return (left + 1, left) if node in tree.categories else (left, left + 1)


def _draw_branches(ax: "Axes", tree: Tree, node: int, places: dict[int, tuple[int, float]]) -> None:
    x, y = places[node]
    record = tree.nodes[node]
    for answer, child in zip(("yes", "no"), _yes_and_no(tree, node), strict=True):
        takes_missing = (child == record["left"]) == record["default_left"]
        to_x, to_y = places[child]
        ax.plot([x, x + 0.42, x + 0.42, to_x], [y, y, to_y, to_y], color="#8895a7", lw=1, zorder=0)
        text = answer + ",\nmissing" * bool(takes_missing)
        side = "bottom" if answer == "yes" else "top"
        ax.text(x + 0.43, to_y, text, ha="left", va=side, fontsize=7, color="#445")


def _test(tree: Tree, node: int, feature: Feature) -> tuple[str, str]:
    if node in tree.categories:
        codes = tree.categories[node].tolist()
        shown = ", ".join(feature.categories[code].as_py() for code in codes[:_SHOWN_CATEGORIES])
        more = f" and {len(codes) - _SHOWN_CATEGORIES:,} more" * (len(codes) > _SHOWN_CATEGORIES)
        return feature.name, f"{'in' if codes[1:] else 'is'} {shown}{more}"
    threshold = tree.nodes["threshold"][node]
    if feature.kind is FeatureKind.TIMESTAMP and int(threshold) in _MOMENTS:
        return feature.name, f"< {datetime.fromtimestamp(int(threshold), UTC):%Y-%m-%d %H:%M}"
    return feature.name, f"< {np.float32(threshold)!s}"
