"""One tree, drawn from left to right so that long names have room."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from ooc_storage import FeatureKind
from ooc_storage.errors import InputError, ParameterError

from ..encoders.times import Calendar
from ..ensemble.content import ModelContent
from ..ensemble.tree import NO_CHILD, Tree
from ..features.base import Feature
from ..features.encoded import feature_starts
from ..param_checks import whole_number
from .canvas import Lettering, content_to_draw, format_number, pyplot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TEXT_WIDTH = 26
_SHOWN_CATEGORIES = 4
_MOST_BRANCHES = 256
_COLUMN_INCHES = 2.9
_ROW_INCHES = 0.55
_DATETIME_SECONDS = range(-62_135_596_800, 253_402_300_800)  # The years 1 to 9999.
_SPLIT_COLOUR = "#eef2f7"
_POSITIVE_COLOUR = "#dcefdc"
_NEGATIVE_COLOUR = "#f8dede"
_HIDDEN_COLOUR = "#ffffff"
_LINE_COLOUR = "#8895a7"

_Positions = dict[int, tuple[int, float]]  # By node: x, which is its depth, and y.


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
    depth = whole_number(1)("max_depth", max_depth)
    levels = tree.levels()[: depth + 1]
    positions, branches = _lay_out(tree, len(levels) - 1)
    if branches > _MOST_BRANCHES:
        raise ParameterError(
            f"That depth has {branches:,} branches, and {_MOST_BRANCHES} fit. Show fewer levels."
        )
    if ax is None:
        width = max(6, _COLUMN_INCHES * len(levels))
        height = 1.2 + _ROW_INCHES * branches
        _, ax = plt.subplots(figsize=(width, height), layout="constrained")

    output_name = _output_of_tree(content, number)
    texts = [output_name]
    conditions = {}
    features = content.features
    time_origins = _time_origins(content)
    for level in levels[:-1]:
        for node in level.tolist():
            if node in tree.splits:
                index = tree.nodes["feature"].item(node)
                test = _describe_split(tree, node, features[index], time_origins.get(index))
                conditions[node] = (features[index].name, test)
                texts.extend(conditions[node])
    lettering = Lettering(texts)

    for node, (x, y) in positions.items():
        if node in conditions:
            _draw_branches(ax, tree, node, positions)
        text, colour = _node_box(tree, node, conditions.get(node), lettering)
        box = {"boxstyle": "round,pad=0.35", "facecolor": colour, "edgecolor": _LINE_COLOUR}
        ax.text(x, y, text, ha="center", va="center", fontsize=8, bbox=box, **lettering.style)
    ax.set(xlim=(-0.5, len(levels) - 0.5), ylim=(branches - 0.4, -0.6))
    ax.set_axis_off()
    title = f"Tree {number} of {len(content.trees):,}"
    if output_name:
        title += f", for {lettering.fit(output_name, 40)}"
    ax.set_title(title, **lettering.style)
    return ax


def _output_of_tree(content: ModelContent, number: int) -> str:
    """Name the class, quantile or label that a tree is for. With one output, return ""."""
    objective = content.objective
    if objective.outputs == 1:
        return ""
    name = content.output_names[number % objective.outputs]
    if objective.sorts_predictions:
        return f"quantile {name}"
    return f"class {name}" if objective.is_multiclass else name


def _lay_out(tree: Tree, max_depth: int) -> tuple[_Positions, int]:
    """Return the position of each node down to `max_depth`, and the number of branches.

    Each branch ends in its own row, "yes" above "no". A split is midway between its children.
    """
    positions: _Positions = {}
    stack = [(0, 0)]
    splits = []
    branches = 0
    while stack:
        node, depth = stack.pop()
        if tree.nodes["left"][node] == NO_CHILD or depth == max_depth:
            positions[node] = (depth, branches)
            branches += 1
        else:
            splits.append((node, depth))
            yes, no = _yes_and_no(tree, node)
            stack += [(no, depth + 1), (yes, depth + 1)]
    for node, depth in reversed(splits):
        yes, no = _yes_and_no(tree, node)
        positions[node] = (depth, (positions[yes][1] + positions[no][1]) / 2)
    return positions, branches


def _yes_and_no(tree: Tree, node: int) -> tuple[int, int]:
    """Return the child for the rows that meet a split's condition, and the child for the rest."""
    left = int(tree.nodes["left"][node])
    if node in tree.categories:  # The listed categories go right.
        return left + 1, left
    return left, left + 1


def _node_box(
    tree: Tree, node: int, condition: tuple[str, str] | None, lettering: Lettering
) -> tuple[str, str]:
    """Return a node's text and colour. A split that is shown has a feature's name and its test."""
    record = tree.nodes[node]
    cover = f"cover {format_number(record['cover'])}"
    if condition is not None:
        lines = [lettering.fit(text, _TEXT_WIDTH, lines=2) for text in condition]
        return "\n".join([*lines, cover]), _SPLIT_COLOUR
    if record["left"] != NO_CHILD:
        return f"more splits, {cover}", _HIDDEN_COLOUR
    colour = _POSITIVE_COLOUR if record["value"] >= 0 else _NEGATIVE_COLOUR
    return f"{record['value']:+.4g}, {cover}", colour


def _draw_branches(ax: "Axes", tree: Tree, node: int, positions: _Positions) -> None:
    """Draw and label the lines from a split to its two children."""
    x, y = positions[node]
    bend = x + 0.42
    record = tree.nodes[node]
    for answer, child in zip(("yes", "no"), _yes_and_no(tree, node), strict=True):
        child_x, child_y = positions[child]
        ax.plot(
            [x, bend, bend, child_x], [y, y, child_y, child_y], color=_LINE_COLOUR, lw=1, zorder=0
        )
        takes_missing = (child == record["left"]) == record["default_left"]
        text = f"{answer},\nmissing" if takes_missing else answer
        side = "bottom" if answer == "yes" else "top"
        ax.text(x + 0.43, child_y, text, ha="left", va=side, fontsize=7, color="#445")


def _time_origins(content: ModelContent) -> dict[int, float]:
    """Return the time from which each feature that is a time counts its seconds, by its number."""
    starts = feature_starts(content.columns).tolist()
    return {
        start: column.encoder.origin if isinstance(column.encoder, Calendar) else 0.0
        for column, start in zip(content.columns, starts, strict=False)
        if column.kind is FeatureKind.TIMESTAMP
    }


def _describe_split(tree: Tree, node: int, feature: Feature, time_origin: float | None) -> str:
    """Return the test that a split makes on its feature, such as "< 2.5" or "in a, b"."""
    if node in tree.categories:
        codes = tree.categories[node].tolist()
        shown = ", ".join(feature.categories[code].as_py() for code in codes[:_SHOWN_CATEGORIES])
        if len(codes) > _SHOWN_CATEGORIES:
            shown += f" and {len(codes) - _SHOWN_CATEGORIES:,} more"
        return f"in {shown}" if len(codes) > 1 else f"is {shown}"
    threshold = tree.nodes["threshold"][node]
    if time_origin is not None:
        seconds = int(time_origin + float(threshold))
        if seconds in _DATETIME_SECONDS:
            return f"< {datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}"
    return f"< {np.float32(threshold)!s}"
