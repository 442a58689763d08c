"""A model's metrics on a store or a source."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.errors import InputError
from ooc_storage.format.grouping import CHECK_BYTES, GroupCheck
from ooc_storage.format.manifest import LabelKind
from ooc_storage.format.parts import ReadMeter
from ooc_storage.runtime.resources import Resources
from ooc_storage.sources.base import Rows, Source
from ooc_storage.sources.convert import natural_kind, to_numbers
from ooc_storage.sources.memory import MatrixSource
from ooc_storage.sources.targets import Roles, TargetAccumulator, TargetColumns
from ooc_storage.store.block_store import BlockStore, Targets
from ooc_storage.store.conditions import Comparison, bind
from ooc_storage.store.selection import Selection, conditions_on
from ooc_storage.store.views import labels_of, select, weighted_rows

from ..ensemble.content import ModelContent
from ..ensemble.labels import LabelSpec, repeats_roles, require_groups, roles_in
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
    metrics = choose_metrics(metric_names, content.objective)
    own = roles._replace(base_margin=None)
    opened, roles, base_margin = open_to_score(content, data, roles.base_margin, resources, own)
    scores = Evaluator(metrics, content.objective)
    if isinstance(opened, BlockStore):
        if not repeats_roles(roles, opened):
            raise InputError(
                "A store has its own label, weight and groups. Leave those options out."
            )
        opened = weighted_rows(select(opened, Selection(conditions_on(opened, where))))
        _add_store(Scorer(content, opened, base_margin, resources), opened, metrics, scores)
    else:
        columns = _target_columns(content.label, opened, roles, metrics, drop_missing_labels)
        scorer = Scorer(content, opened, base_margin, resources)
        with GroupCheck(columns.group, resources.scratch) as groups:
            _add_source(scorer, opened, columns, where, metrics, scores, groups)
    return scores.results()


def _held_bytes(metrics: list[Metric], rows: int | None) -> int:
    summaries = sum(metric.summary_bytes(rows or _MANY_ROWS, False) for metric in metrics)
    return summaries + CHECK_BYTES * any(metric.by_group for metric in metrics)


def _add_store(scorer: Scorer, store: BlockStore, metrics: list[Metric], scores: Evaluator) -> None:
    label = scorer.content.label
    parts = store.targets(ReadMeter())
    label.check(labels_of(store), scorer.content.objective, metrics)
    require_groups(metrics, roles_in(store), store.description)
    label.check_name(store)

    def add(batch: Batch, margins: Array, _: object) -> None:
        assert isinstance(batch.origin, BlockSpan)
        targets = store.unpack_targets(parts.read((batch.origin.block, 0)), label.classes)
        scores.add(batch.number, margins, targets.part(batch.origin.rows))

    list(scorer.map_margins(add, "Evaluating", held_bytes=_held_bytes(metrics, store.rows)))


def _target_columns(
    known: LabelSpec, source: Source, roles: Roles, metrics: list[Metric], drop: bool
) -> TargetColumns:
    if roles.label is None and isinstance(source, MatrixSource):
        raise InputError("To evaluate on a matrix, pass its labels as label=.")
    label = known.name if roles.label is None else roles.label
    weight = source.optional_weight(known.weight) if roles.weight is None else roles.weight
    group = known.group if roles.group is None and known.group in source.columns else roles.group
    roles = Roles(label, weight, roles.base_margin, group)
    require_groups(metrics, roles, source.description)
    if not any(metric.by_group for metric in metrics):
        roles = roles._replace(group=None)
    source.expect_text({label: known.kind is LabelKind.TEXT})
    columns = TargetColumns.choose(source, roles, drop)
    known.check_kind(columns.label, columns.kind)
    return columns


def _add_source(
    scorer: Scorer,
    source: Source,
    columns: TargetColumns,
    where: Sequence[Comparison],
    metrics: list[Metric],
    scores: Evaluator,
    groups: GroupCheck,
) -> None:
    content = scorer.content
    source.expect_text({feature.name: feature.is_text for feature in content.features})
    kinds = {
        c.column: natural_kind(source.usable(c.column, "condition's column").type) for c in where
    }
    conditions = bind(where, kinds)
    described = source.description
    if where:
        described = f"the chosen part of {described}"
    if columns.weight is not None:
        described += " that have a weight"
    checks = TargetAccumulator(columns, described)

    def add(batch: Batch, margins: Array, _: object) -> None:
        rows = batch.origin
        assert isinstance(rows, Rows)
        masks = [c.holds(rows.exact(c.column, kinds[c.column])) for c in conditions]
        if columns.weight is not None:
            masks.append(to_numbers(rows.column(columns.weight)) != 0)
        wanted = reduce(np.logical_and, masks) if masks else None
        read = columns.read(rows, wanted)
        checks.add(read, batch.rows if wanted is None else int(wanted.sum()))
        if checks.failed:
            return
        if checks.rows:
            content.label.check(checks.labels_so_far(), content.objective, metrics)
        groups.add(batch.number, read.groups)
        classes = () if read.classes is None else read.classes.to_pylist()
        targets = content.label.recode(
            Targets(read.labels, read.weights, None, read.groups), classes
        )
        scores.add(
            batch.number, margins if read.chosen is None else margins[:, read.chosen], targets
        )

    held = _held_bytes(metrics, source.rows)
    list(scorer.map_margins(add, "Evaluating", [*columns.names, *kinds], held))
    checks.summary()
    groups.finish()
    checks.announce_dropped()
