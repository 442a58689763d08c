"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import json
import math
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from ooc_storage.errors import OocBoostError, ParameterError, printable
from ooc_storage.runtime.interrupts import careful_interrupts, interrupt_on_terminate

from .. import __version__
from . import options
from .display import say, start_display
from .plot import app as plot_app

if TYPE_CHECKING:
    from ooc_storage.runtime.resources import Resources

app = typer.Typer(
    name="ooc-boost",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(plot_app, name="plot")

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def main() -> None:
    """Run the command line. A bad parameter exits with status 2, and other errors with 1."""
    interrupt_on_terminate()
    # The garbage collection at exit would walk numba's objects, and slow a short command by 10%.
    atexit.register(gc.freeze)
    try:
        with careful_interrupts():
            app(prog_name="ooc-boost")
    except (OocBoostError, OSError) as error:
        for line in f"Error: {error}".split("\n"):
            say(line)
        sys.exit(2 if isinstance(error, ParameterError) else 1)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ooc-boost {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Gradient-boosted trees for tables larger than RAM."""


def _resources(
    *,
    memory_limit: str | None,
    threads: int | None,
    scratch: Path | None,
    quiet: bool,
    client: Any = None,
) -> "Resources":
    """Start the progress display, and resolve the limits, which apply to the whole process."""
    from ooc_storage import resources_with

    progress = start_display(quiet)
    return resources_with(
        client,
        memory_limit=memory_limit,
        threads=threads,
        scratch=scratch,
        whole_process=True,
        progress=progress,
    )


def _client(context: typer.Context, scheduler: str | None) -> Any:
    """Connect to the Dask `scheduler` until the command ends. Without one, return None."""
    from ooc_storage import connected

    return context.with_resource(connected(scheduler))


def _column_or_number(text: str | None) -> str | float | None:
    """Parse `--base-margin`, which is a number or else a column's name."""
    if text and _NUMBER.fullmatch(text):
        return float(text)
    return text


def _output(metavar: str, text: str) -> Any:
    return typer.Option("-o", "--output", metavar=metavar, help=text)


@app.command()
def build(
    context: typer.Context,
    sources: options.Sources,
    output: Annotated[str, _output("STORE", "The folder or s3:// URL to write the store to.")],
    label: options.Label,
    weight: options.Weight = None,
    group: options.Group = None,
    base_margin: options.BaseMargin = None,
    exposure: options.Exposure = None,
    feature: options.Features = None,
    exclude: options.Exclude = None,
    categorical: options.Categorical = None,
    keep: options.Keep = None,
    keep_feature: options.KeepFeature = None,
    drop_missing_labels: options.DropMissingLabels = False,
    table_version: options.TableVersion = None,
    sync: Annotated[
        bool, typer.Option("--sync", help="Make the store hold exactly the source's present rows.")
    ] = False,
    append: Annotated[
        bool, typer.Option("--append", help="Add the files that the store does not have yet.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a store.")] = False,
    shard_dir: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Spread the blocks over disks. Repeat for each."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Estimate disk and memory, and write nothing.")
    ] = False,
    memory_limit: options.MemoryLimit = None,
    threads: options.Threads = None,
    scratch: options.Scratch = None,
    scheduler: options.Scheduler = None,
    quiet: options.Quiet = False,
) -> None:
    """Turn a table into a store, which any number of trainings can read.

    If it is killed, the same command resumes.
    """
    from ooc_storage import ColumnOptions, Destination, Mode, Roles, at_version, base_margin_from
    from ooc_storage.sizes import format_size

    from ..store import build_with
    from .info import describe_estimate

    client = _client(context, scheduler)
    resources = _resources(
        memory_limit=memory_limit, threads=threads, scratch=scratch, quiet=quiet, client=client
    )
    columns = ColumnOptions(
        roles=Roles(label or None, weight, base_margin_from(base_margin, exposure), group),
        features=feature or None,
        exclude=exclude or None,
        categorical=categorical,
        keep=keep,
        keep_features=keep_feature,
        drop_missing_labels=drop_missing_labels,
    )
    destination = Destination.resolve(output, Mode.of(overwrite, append, sync), shard_dir)
    data = at_version(sources, table_version)
    store = build_with(data, destination, columns, resources, dry_run=dry_run)
    if isinstance(store, dict):
        print(describe_estimate(store))
        return
    size = f"{len(store.feature_names):,} features, {format_size(store.info()['bytes'])}"
    print(printable(f"The store {store.path} has {store.rows:,} rows, {size}."))


class _TrainCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse `--valid a b`, in which `b` would be taken as a source to train on.

        A shell makes that of `--valid held/*`.
        """
        words = list(args)  # Parsing consumes `args`.
        rest = super().parse_args(ctx, args)
        sources = ctx.params["data"]
        for flag, following in zip(words, words[2:], strict=False):
            if flag == "--valid" and following in sources and len(sources) > 1:
                raise ParameterError(
                    f"--valid takes one path, so {following!r} would be trained on. Name a folder, "
                    "or quote the glob. Put what is to be trained on before --valid."
                )
        return rest


@app.command(cls=_TrainCommand)
def train(
    context: typer.Context,
    data: options.StoreOrSources,
    output: Annotated[Path, _output("MODEL.json", "The model file to write.")],
    rounds: Annotated[int, typer.Option(metavar="N", min=0, help="Boosting rounds.")] = 100,
    objective: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="One of XGBoost's, such as binary:logistic, count:poisson or rank:ndcg. "
            "Default: chosen from the label.",
        ),
    ] = None,
    tree_method: Annotated[
        str | None, typer.Option(metavar="NAME", help="hist (default), approx or exact.")
    ] = None,
    max_depth: Annotated[int | None, typer.Option(metavar="N", help="Default: 6.")] = None,
    learning_rate: Annotated[float | None, typer.Option(metavar="X", help="Default: 0.3.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: 0.")] = None,
    sample_rows: Annotated[
        str | None,
        typer.Option(
            metavar="N",
            help="Grow the trees on samples of about N rows, such as 20M, and read the table only "
            "to draw a new one. Default: all rows.",
        ),
    ] = None,
    param: Annotated[
        list[str] | None,
        typer.Option("-p", "--param", metavar="NAME=VALUE", help="Any parameter. Repeatable."),
    ] = None,
    valid: Annotated[
        list[str] | None,
        typer.Option(metavar="STORE|SOURCE", help="A validation set. Repeatable."),
    ] = None,
    where: options.Where = None,
    valid_where: options.ValidWhere = None,
    valid_fraction: options.ValidFraction = None,
    metric: options.Metrics = None,
    early_stopping_rounds: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="Stop when the last metric on the last held-out set has not improved "
            "for N rounds.",
        ),
    ] = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Save finished rounds here, and resume from them."),
    ] = None,
    init_model: Annotated[
        Path | None,
        typer.Option(metavar="MODEL.json", help="Add the rounds to this model, or to XGBoost's."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="RUN.json", help="Write times, reads and scores here.")
    ] = None,
    label: options.OptionalLabel = None,
    weight: options.Weight = None,
    group: options.Group = None,
    base_margin: options.BaseMargin = None,
    exposure: options.Exposure = None,
    feature: options.Features = None,
    exclude: options.Exclude = None,
    categorical: options.Categorical = None,
    keep: options.Keep = None,
    keep_feature: options.KeepFeature = None,
    drop_missing_labels: options.DropMissingLabels = False,
    table_version: options.TableVersion = None,
    memory_limit: options.MemoryLimit = None,
    threads: options.Threads = None,
    scratch: options.Scratch = None,
    scheduler: options.Scheduler = None,
    quiet: options.Quiet = False,
) -> None:
    """Train a model on a store, or straight from a source through a temporary one."""
    from ooc_storage import ColumnOptions, Roles, at_version, base_margin_from, comparisons

    from ..params import parse_params
    from ..training.config import TrainingConfig
    from ..training.data.opening import DataOptions
    from ..training.holdout import fraction_draw
    from ..training.init_model import InitialModel
    from .training import Outputs, parse_assignment, run_training

    flags = {
        "objective": objective,
        "tree_method": tree_method,
        "max_depth": max_depth,
        "learning_rate": learning_rate,
        "seed": seed,
        "sample_rows": sample_rows,
        "nthread": threads,
        "eval_metric": metric,
    }
    assignments = [parse_assignment(text) for text in param or ()]
    params = parse_params([*flags.items(), *assignments])
    is_quiet = quiet or not params.verbosity
    client = _client(context, scheduler)
    resources = _resources(
        memory_limit=memory_limit,
        threads=params.nthread,
        scratch=scratch,
        quiet=is_quiet,
        client=client,
    )
    columns = ColumnOptions(
        roles=Roles(label or None, weight, base_margin_from(base_margin, exposure), group),
        features=feature or None,
        exclude=exclude or None,
        categorical=categorical,
        keep=keep,
        keep_features=keep_feature,
        drop_missing_labels=drop_missing_labels,
    )
    initial = None if init_model is None else InitialModel(init_model, resources)
    if initial is not None:
        params = initial.pass_on(params)
    draw = None if valid_fraction is None else fraction_draw(valid_fraction, params.seed)
    given = DataOptions(
        data=at_version(data, table_version),
        columns=columns,
        valid=valid or [],
        where=comparisons(where),
        valid_where=comparisons(valid_where),
        valid_draw=draw,
        is_command=True,
    )
    config = TrainingConfig(params, rounds, early_stopping_rounds, initial=initial)
    written = Outputs(model=output, report=report, checkpoint=checkpoint, initial=init_model)
    print(printable(run_training(config, given, written, resources)))


@app.command()
def predict(
    context: typer.Context,
    model: options.ModelFile,
    sources: options.StoreOrSources,
    output: Annotated[
        str, _output("OUT.parquet", "The file to write; with --scheduler, a folder of parts.")
    ],
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="Copy a column over. Repeatable.")
    ] = None,
    contributions: Annotated[
        bool, typer.Option("--contributions", help="Add each feature's exact SHAP value.")
    ] = False,
    where: options.Where = None,
    base_margin: options.StartingMargin = None,
    exposure: options.Exposure = None,
    table_version: options.TableVersion = None,
    memory_limit: options.MemoryLimit = None,
    threads: options.Threads = None,
    scratch: options.Scratch = None,
    scheduler: options.Scheduler = None,
    quiet: options.Quiet = False,
) -> None:
    """Write one prediction for each input row, or each that --where chooses, in input order."""
    from ooc_storage import at_version, base_margin_from, comparisons
    from ooc_storage.fs.files import check_output
    from ooc_storage.fs.urls import is_url, shown

    from ..model.loading import read_model
    from ..predict.output import write_predictions
    from ..predict.scoring import Scorer, open_to_score

    client = _client(context, scheduler)
    resources = _resources(
        memory_limit=memory_limit, threads=threads, scratch=scratch, quiet=quiet, client=client
    )
    if scheduler is None and not is_url(output):
        check_output(output, [model])
    content = read_model(model, resources)
    data = at_version(sources, table_version)
    given_margin = base_margin_from(_column_or_number(base_margin), exposure)
    opened, _, start = open_to_score(content, data, given_margin, resources)
    scorer = Scorer(content, opened, start, resources, where=comparisons(where))
    rows = write_predictions(scorer, output, keep, contributions)
    print(printable(f"Wrote {shown(output)}: {rows:,} rows."))


@app.command()
def evaluate(
    model: options.ModelFile,
    data: options.StoreOrSources,
    metric: options.Metrics = None,
    as_json: options.AsJson = False,
    where: options.Where = None,
    label: options.OptionalLabel = None,
    weight: options.Weight = None,
    group: options.Group = None,
    base_margin: options.StartingMargin = None,
    exposure: options.Exposure = None,
    drop_missing_labels: options.DropMissingLabels = False,
    table_version: options.TableVersion = None,
    memory_limit: options.MemoryLimit = None,
    threads: options.Threads = None,
    scratch: options.Scratch = None,
    quiet: options.Quiet = False,
) -> None:
    """Measure a model. The label and the like default to the columns it was trained with."""
    from ooc_storage import Roles, as_one_name, at_version, base_margin_from, comparisons

    from ..model.loading import read_model
    from ..predict import evaluation

    resources = _resources(memory_limit=memory_limit, threads=threads, scratch=scratch, quiet=quiet)
    content = read_model(model, resources)
    roles = Roles(
        label=as_one_name(label or None),
        weight=weight,
        base_margin=base_margin_from(_column_or_number(base_margin), exposure),
        group=group,
    )
    scores = evaluation.evaluate(
        content,
        at_version(data, table_version),
        metric_names=metric,
        resources=resources,
        roles=roles,
        drop_missing_labels=drop_missing_labels,
        where=comparisons(where),
    )
    if as_json:
        # JSON has no NaN or infinity.
        finite = {name: score if math.isfinite(score) else None for name, score in scores.items()}
        print(json.dumps(finite))
    else:
        print("\n".join(f"{name}: {score:.6g}" for name, score in scores.items()))


@app.command()
def export(
    model: options.ModelFile,
    output: Annotated[Path, _output("OUT.onnx", "The file to write.")],
    missing_text: Annotated[
        str,
        typer.Option(metavar="TEXT", help="What stands for a missing text. Default: empty text."),
    ] = "",
) -> None:
    """Write a model as an ONNX graph, with one input for each of its source columns."""
    from ..model.loading import read_model
    from ..model.onnx_export.writing import write_onnx

    write_onnx(read_model(model), output, missing_text, inputs=[model])
    print(printable(f"Wrote {output}."))


@app.command()
def example(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write the table.")],
    days: Annotated[
        int, typer.Option(metavar="N", min=1, max=1000, help="Days from 1 June 2025 on.")
    ] = 30,
) -> None:
    """Write the tutorial's table of made-up deliveries. Days that are there already stay."""
    from .example import write_deliveries

    print(printable(f"Wrote {write_deliveries(folder, days):,} new days to {folder}."))


@app.command()
def verify(
    path: Annotated[str, typer.Argument(metavar="STORE", help="The store to check.")],
    memory_limit: options.MemoryLimit = None,
    threads: options.Threads = None,
    scratch: options.Scratch = None,
    quiet: options.Quiet = False,
) -> None:
    """Read every chunk of a store, and name any that are missing, cut, swapped or altered."""
    from ooc_storage import BlockStore
    from ooc_storage import verify as verify_store

    resources = _resources(memory_limit=memory_limit, threads=threads, scratch=scratch, quiet=quiet)
    store = BlockStore(path)
    verify_store(store, resources)
    print(printable(f"{store.path} is whole: {store.rows:,} rows."))


@app.command()
def info(
    path: Annotated[str, typer.Argument(metavar="STORE|MODEL.json", help="What to describe.")],
    as_json: options.AsJson = False,
) -> None:
    """Describe a store or a model."""
    from .info import describe, facts_about

    facts = facts_about(path)
    print(json.dumps(facts, indent=2) if as_json else describe(facts))
