"""The commands under `ooc-boost plot`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ooc_storage.errors import ParameterError, printable

from . import options
from .display import start_display

if TYPE_CHECKING:
    from matplotlib.axes import Axes

app = typer.Typer(
    no_args_is_help=True, help="Draw a model's importances or a tree, or a run's curves."
)

Picture = Annotated[
    Path, typer.Option("-o", "--output", metavar="OUT.png|svg", help="The picture to write.")
]
_FORMATS = (".png", ".svg", ".pdf")


@app.command()
def importance(
    model: options.ModelFile,
    output: Picture,
    kind: Annotated[
        str,
        typer.Option(
            "--type", metavar="NAME", help="total_gain, gain, total_cover, cover or weight."
        ),
    ] = "total_gain",
    top: Annotated[int, typer.Option(metavar="N", min=1, help="How many features to show.")] = 20,
) -> None:
    """The most important features."""
    plotting = _load_plotting(output, model)
    axes = plotting.plot_importance(model, importance_type=kind, max_num_features=top)
    _save(axes, output)


@app.command()
def tree(
    model: options.ModelFile,
    output: Picture,
    number: Annotated[int, typer.Option("--tree", metavar="N", min=0, help="Counted from 0.")] = 0,
    max_depth: Annotated[int, typer.Option(metavar="N", min=1, help="The levels to show.")] = 4,
) -> None:
    """One tree."""
    plotting = _load_plotting(output, model)
    axes = plotting.plot_tree(model, tree_idx=number, max_depth=max_depth)
    _save(axes, output)


@app.command()
def curves(
    report: Annotated[Path, typer.Argument(metavar="RUN.json", help="From train --report.")],
    output: Picture,
) -> None:
    """Each metric by round, on each validation set."""
    plotting = _load_plotting(output, report)
    panels = plotting.plot_curves(report)
    _save(panels[0], output)


def _load_plotting(output: Path, source: Path) -> Any:
    """Check the output's path, and return `ooc_boost.plotting`, set up to draw without a screen."""
    from ooc_storage.fs.files import check_output

    start_display(quiet=True)
    check_output(output, [source])
    if output.suffix.lower() not in _FORMATS:
        raise ParameterError(f"The picture {str(output)!r} must end in {', '.join(_FORMATS)}.")
    from .. import plotting
    from ..plotting.canvas import pyplot

    pyplot().switch_backend("agg")
    return plotting


def _save(axes: "Axes", output: Path) -> None:
    """Write the whole figure that `axes` is in, atomically, and close it."""
    import matplotlib.pyplot as plt

    from ooc_storage.fs.files import replacing

    figure = axes.get_figure(root=True)
    assert figure is not None
    with replacing(output) as temporary:
        figure.savefig(temporary, format=output.suffix[1:].lower(), dpi=120)
    plt.close(figure)
    print(printable(f"Wrote {output}."))
