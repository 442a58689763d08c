"""Importances, and learning curves."""

import json
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from ooc_storage.errors import InputError, os_errors
from ooc_storage.fs.local import user_path

from ..params import whole_number
from ..predict.explainer import importances
from .canvas import Lettering, content_to_draw, pyplot, spelled

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAME_WIDTH = 36
_MOST_FEATURES = 500
_MEANINGS = {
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
        ax = plt.subplots(figsize=(9, 1.3 + 0.36 * len(names)), layout="constrained")[1]
    lettering = Lettering(names)
    places = range(len(names))
    bars = ax.barh(places, [scores[name] for name in names], height=0.7)
    ax.bar_label(bars, [spelled(scores[name]) for name in names], padding=3, fontsize=8)
    labels = [lettering.fit(name, _NAME_WIDTH, lines=2) for name in names]
    ax.set_yticks(places, labels, fontsize=9, **lettering.style)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.margins(x=0.14)
    ax.set_xlabel(_MEANINGS[importance_type])
    shown = f": the top {len(names)} of {len(scores):,} in use" * (len(names) < len(scores))
    ax.set_title(f"Feature importance{shown}")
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
    curves, kept = _curves(history)
    panels = plt.subplots(
        len(curves),
        figsize=(8, 1 + 2.8 * len(curves)),
        sharex=True,
        squeeze=False,
        layout="constrained",
    )[1][:, 0].tolist()
    lettering = Lettering([*curves, *(name for by_set in curves.values() for name in by_set)])
    for ax, (metric, by_set) in zip(panels, curves.items(), strict=True):
        lines = [
            ax.plot(np.arange(1, len(s) + 1), s, marker="." if len(s) < 30 else "")[0]
            for s in by_set.values()
        ]
        legend = ax.legend(lines, ["-"] * len(lines), frameon=False)
        for text, (name, scores) in zip(legend.get_texts(), by_set.items(), strict=True):
            score = scores[:kept][-1]
            text.set(text=f"{lettering.fit(name, _NAME_WIDTH)}: {score:.5g}", **lettering.style)
        if kept is not None:
            ax.axvline(kept, color="grey", linestyle=":")
        ax.set_ylabel(lettering.fit(metric, _NAME_WIDTH), **lettering.style)
        ax.grid(alpha=0.3)
        ax.locator_params("x", integer=True)
    panels[0].set_title("Learning curves" + (f": the model ends at round {kept:,}" if kept else ""))
    panels[-1].set_xlabel("Rounds")
    return panels


def _curves(history: Any) -> tuple[dict[str, dict[str, Any]], int | None]:
    """By metric and then by validation set; and the rounds kept, if a report has fewer than ran."""
    shown = "The history"
    kept = None
    curves: dict[str, dict[str, Any]] = {}
    try:
        if isinstance(history, str | os.PathLike):
            shown = repr(os.fspath(history))
            with os_errors(f"read {shown}"):
                report = json.loads(user_path(history).read_bytes())
            history = report["history"]
            if 0 < report["rounds_kept"] < report["rounds"]:
                kept = int(report["rounds_kept"])
        for name, by_metric in history.items():
            for metric, scores in by_metric.items():
                if len(values := np.array(scores, np.float64).reshape(len(scores))):
                    curves.setdefault(str(metric), {})[str(name)] = values
    except (ValueError, TypeError, LookupError, AttributeError):
        raise InputError(f"{shown} is neither train's --report nor its evals_result.") from None
    if not curves:
        raise InputError(f"{shown} has no scores. Train with a validation set or a --metric.")
    return curves, kept
