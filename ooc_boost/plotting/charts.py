"""Charts of feature importances and of learning curves."""

import json
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.errors import InputError, os_errors
from ooc_storage.fs.local import user_path

from ..param_checks import whole_number
from ..predict.explainer import importances
from .canvas import Lettering, content_to_draw, format_number, pyplot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAME_WIDTH = 36
_MOST_FEATURES = 500
_MARKED_ROUNDS = 30  # A shorter curve has a dot for each round.
_AXIS_LABELS = {
    "weight": "Number of splits",
    "count": "Number of splits",
    "gain": "Mean gain of a split",
    "cover": "Mean cover of a split",
    "total_gain": "Total gain",
    "total_cover": "Total cover",
}


def plot_importance(
    model: Any,
    *,
    importance_type: str = "total_gain",
    max_num_features: int = 20,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a bar chart of the most important features. This needs matplotlib.

    Parameters
    ----------
    model : Model, fitted estimator, str or path
        The model, or the path of its file.
    importance_type : str, default "total_gain"
        "weight", "count", "gain", "cover", "total_gain" or "total_cover", as for `Model.get_score`.
    max_num_features : int, default 20
        The most features to show, up to 500.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import ooc_boost as ob
    >>> ax = ob.plot_importance("model.json", max_num_features=2)
    >>> ax.get_title()
    'Feature importance: the top 2 of 3 in use'
    >>> ax.figure.savefig("importance.png")
    """
    plt = pyplot()
    scores = importances(content_to_draw(model), importance_type)
    if not scores:
        raise InputError("The model has no splits, so no feature has any importance.")
    count = whole_number(1, _MOST_FEATURES)("The number of features", max_num_features)
    names = sorted(scores, key=lambda name: -scores[name])[:count]
    if ax is None:
        _, ax = plt.subplots(figsize=(9, 1.3 + 0.36 * len(names)), layout="constrained")
    lettering = Lettering(names)
    positions = range(len(names))
    bars = ax.barh(positions, [scores[name] for name in names], height=0.7)
    ax.bar_label(bars, [format_number(scores[name]) for name in names], padding=3, fontsize=8)
    labels = [lettering.fit(name, _NAME_WIDTH, lines=2) for name in names]
    ax.set_yticks(positions, labels, fontsize=9, **lettering.style)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.margins(x=0.14)
    ax.set_xlabel(_AXIS_LABELS[importance_type])
    title = "Feature importance"
    if len(names) < len(scores):
        title += f": the top {len(names)} of {len(scores):,} in use"
    ax.set_title(title)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plot_curves(history: Any) -> "list[Axes]":
    """Draw the validation scores by round, in a new figure. This needs matplotlib.

    Parameters
    ----------
    history : dict, str or path
        The dict that `train` filled as `evals_result`, or the file that `ooc-boost train --report`
        wrote. From a report, the round that early stopping kept is marked.

    Returns
    -------
    list of matplotlib.axes.Axes
        A panel for each metric, with a line for each validation set.

    Examples
    --------
    >>> import ooc_boost as ob
    >>> history = {}
    >>> params = {"objective": "binary:logistic", "eval_metric": ["logloss", "auc"]}
    >>> model = ob.train(params, "events.store", 5, valid_fraction=0.2, evals_result=history)
    >>> [ax.get_ylabel() for ax in ob.plot_curves(history)]
    ['logloss', 'auc']
    """
    plt = pyplot()
    curves, rounds_kept = _read_curves(history)
    _, grid = plt.subplots(
        len(curves),
        figsize=(8, 1 + 2.8 * len(curves)),
        sharex=True,
        squeeze=False,
        layout="constrained",
    )
    panels = grid[:, 0].tolist()
    names = list(curves)
    for by_set in curves.values():
        names.extend(by_set)
    lettering = Lettering(names)
    for ax, (metric, by_set) in zip(panels, curves.items(), strict=True):
        _draw_curves(ax, by_set, rounds_kept, lettering)
        ax.set_ylabel(lettering.fit(metric, _NAME_WIDTH), **lettering.style)
    title = "Learning curves"
    if rounds_kept:
        title += f": the model ends at round {rounds_kept:,}"
    panels[0].set_title(title)
    panels[-1].set_xlabel("Rounds")
    return panels


def _draw_curves(
    ax: "Axes", by_set: dict[str, Array], rounds_kept: int | None, lettering: Lettering
) -> None:
    """Draw one metric's curve for each validation set, with the model's scores in the legend."""
    lines = []
    for scores in by_set.values():
        rounds = np.arange(1, len(scores) + 1)
        lines += ax.plot(rounds, scores, marker="." if len(scores) < _MARKED_ROUNDS else "")
    # The names are set afterwards, since `legend` has no option to draw them literally.
    legend = ax.legend(lines, ["-"] * len(lines), frameon=False)
    for text, (name, scores) in zip(legend.get_texts(), by_set.items(), strict=True):
        score = scores[:rounds_kept][-1]
        text.set(text=f"{lettering.fit(name, _NAME_WIDTH)}: {score:.5g}", **lettering.style)
    if rounds_kept is not None:
        ax.axvline(rounds_kept, color="grey", linestyle=":")
    ax.grid(alpha=0.3)
    ax.locator_params("x", integer=True)


def _read_curves(history: Any) -> tuple[dict[str, dict[str, Array]], int | None]:
    """Read an `evals_result` or a report's file.

    Returns the scores as `curves[metric][set_name]`, and the number of rounds that early stopping
    kept. That is None unless a report says that some were dropped.
    """
    shown = "The history"
    rounds_kept = None
    curves: dict[str, dict[str, Array]] = {}
    try:
        if isinstance(history, str | os.PathLike):
            shown = repr(os.fspath(history))
            with os_errors(f"read {shown}"):
                report = json.loads(user_path(history).read_bytes())
            history = report["history"]
            if 0 < report["rounds_kept"] < report["rounds"]:
                rounds_kept = int(report["rounds_kept"])
        for name, by_metric in history.items():
            for metric, scores in by_metric.items():
                # The reshape raises unless there is one number for each round.
                values = np.array(scores, np.float64).reshape(len(scores))
                if len(values):
                    curves.setdefault(str(metric), {})[str(name)] = values
    except (ValueError, TypeError, LookupError, AttributeError):
        raise InputError(f"{shown} is neither train's --report nor its evals_result.") from None
    if not curves:
        raise InputError(f"{shown} has no scores. Train with a validation set or a --metric.")
    return curves, rounds_kept
