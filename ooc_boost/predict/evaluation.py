"""A model's metrics on a store or a source."""

from collections.abc import Iterable, Sequence
from typing import Any

from ooc_storage import (
    BlockStore,
    Comparison,
    GroupCheck,
    LabelKind,
    ReadMeter,
    Roles,
    Rows,
    Selection,
    Source,
    TargetAccumulator,
    TargetColumns,
    Targets,
    conditions_on,
    labels_of,
    select,
    weighted_rows,
)
from ooc_storage.arrays import Array
from ooc_storage.errors import InputError
from ooc_storage.runtime.budget import Need
from ooc_storage.runtime.resources import Resources

from ..ensemble.content import ModelContent
from ..ensemble.labels import LabelSpec, require_groups, roles_in, with_targets
from ..metrics.definitions import Metric, choose_metrics
from ..metrics.evaluator import Evaluator
from .batches import Batch, BlockSpan
from .scoring import Scorer, open_to_score

_MANY_ROWS = 1 << 32  # Assumed of a stream, whose length is unknown.


def evaluate(
    content: ModelContent,
    data: Any,
    metric_names: Iterable[str] | None,
    resources: Resources,
    roles: Roles,
    drop_missing_labels: bool,
    where: Sequence[Comparison] = (),
) -> dict[str, float]:
    """Score a model on the rows of a store or a source that meet `where`, and return each metric.

    The metrics default to the objective's. A source's `roles` default to the columns that the model
    was trained with. Rows of weight 0 are left out.
    """
    metrics = choose_metrics(metric_names, content.objective)
    opened, roles, base_margin = open_to_score(
        content, data, roles.base_margin, resources, roles._replace(base_margin=None)
    )
    evaluator = Evaluator(metrics, content.objective)
    if isinstance(opened, BlockStore):
        store = select(opened, Selection(conditions_on(opened, where)))
        trained = content.label.roles._replace(base_margin=opened.manifest.base_margin)
        store = weighted_rows(with_targets(store, roles, trained, drop_missing_labels))
        scorer = Scorer(content, store, base_margin, resources)
        _add_store(scorer, store, metrics, evaluator)
    else:
        columns = _target_columns(content.label, opened, roles, metrics, drop_missing_labels)
        scorer = Scorer(content, opened, base_margin, resources, where=where)
        with GroupCheck(columns.group, resources.scratch) as groups:
            _add_source(
                scorer,
                opened,
                columns=columns,
                is_filtered=bool(where),
                metrics=metrics,
                evaluator=evaluator,
                groups=groups,
            )
    return evaluator.results()


def _metric_needs(metrics: list[Metric], rows: int | None) -> list[Need]:
    """Return the memory that the metrics' summaries and the check of groups will hold."""
    summaries = sum(metric.summary_bytes(rows or _MANY_ROWS, False) for metric in metrics)
    needs = [Need("the metrics", summaries)]
    if any(metric.by_group for metric in metrics):
        needs.append(GroupCheck.NEED)
    return needs


def _add_store(
    scorer: Scorer, store: BlockStore, metrics: list[Metric], evaluator: Evaluator
) -> None:
    """Check a store's labels against the model, and add its rows to `evaluator`."""
    label = scorer.content.label
    parts = store.targets(ReadMeter())
    label.check(labels_of(store), scorer.content.objective, metrics)
    require_groups(metrics, roles_in(store), store.description)
    label.check_name(store)

    def add(batch: Batch, margins: Array, _: object) -> None:
        assert isinstance(batch.origin, BlockSpan)
        targets = store.unpack_targets(parts.read((batch.origin.block, 0)), label.classes)
        evaluator.add(batch.number, margins, targets.part(batch.origin.rows))

    list(scorer.map_margins(add, "Evaluating", held=_metric_needs(metrics, store.rows)))


def _target_columns(
    trained: LabelSpec,
    source: Source,
    roles: Roles,
    metrics: list[Metric],
    drop_missing_labels: bool,
) -> TargetColumns:
    """Choose a source's label, weight and group: those in `roles`, or else those of training."""
    if roles.label is None and source.matrix_width is not None:
        raise InputError("To evaluate on a matrix, pass its labels as label=.")
    if roles.label is None:
        roles = roles._replace(label=trained.name)
    if roles.weight is None:
        roles = roles._replace(weight=source.schema.optional_weight(trained.weight))
    if roles.group is None and trained.group in source.columns:
        roles = roles._replace(group=trained.group)
    require_groups(metrics, roles, source.description)
    if not any(metric.by_group for metric in metrics):
        roles = roles._replace(group=None)
    source.schema.expect_text({roles.label: trained.kind is LabelKind.TEXT})
    columns = TargetColumns.choose(source, roles, drop_missing_labels)
    trained.check_kind(columns.label, columns.kind)
    return columns


def _add_source(
    scorer: Scorer,
    source: Source,
    *,
    columns: TargetColumns,
    is_filtered: bool,
    metrics: list[Metric],
    evaluator: Evaluator,
    groups: GroupCheck,
) -> None:
    """Add a source's rows to `evaluator`, and check their targets as a build would."""
    content = scorer.content
    source.schema.expect_text({feature.name: feature.is_text for feature in content.columns})
    described = source.description
    if is_filtered:
        described = f"the chosen part of {described}"
    if columns.weight is not None:
        described += " that have a weight"
    checks = TargetAccumulator(columns, described)

    def add(batch: Batch, margins: Array, _: object) -> None:
        assert isinstance(batch.origin, Rows)
        wanted = None if columns.weight is None else batch.origin.numbers(columns.weight) != 0
        read = columns.read(batch.origin, wanted)
        checks.add(read, batch.rows if wanted is None else int(wanted.sum()))
        if checks.failed:  # The pass goes on only to count the bad rows for the message.
            return
        if checks.rows:
            content.label.check(checks.labels_so_far(), content.objective, metrics)
        groups.add(batch.number, read.groups)
        classes = () if read.classes is None else read.classes.to_pylist()
        targets = Targets(labels=read.labels, weights=read.weights, groups=read.groups)
        if read.chosen is not None:
            margins = margins[:, read.chosen]
        evaluator.add(batch.number, margins, content.label.recode(targets, classes))

    held = _metric_needs(metrics, source.rows)
    list(scorer.map_margins(add, "Evaluating", other_columns=columns.names, held=held))
    checks.summary()  # Raises if any target was bad.
    groups.finish()
    checks.announce_dropped()
