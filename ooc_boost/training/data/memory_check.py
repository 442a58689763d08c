"""Refusing a training before it builds anything, with a limit that holds the whole job."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ooc_storage import BlockStore, BuildPreview, Labels, labels_of, weighted_rows
from ooc_storage.errors import InputError
from ooc_storage.runtime.budget import Need, largest_step
from ooc_storage.runtime.resources import Resources

from ...objectives.registry import objective_named
from ...objectives.regression import SquaredError
from ..config import Learning, TrainingConfig
from ..memory_requirements import MemoryRequirements
from ..workload import Workload
from .opening import DataOptions, Entry, Unbuilt, roles_of, statistics_of


class MemoryCheck:
    """Checks the builds of `entries`, and the training that follows them, against one budget.

    The first entry is the training data, and any others are validation sets.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        config: TrainingConfig,
        given: DataOptions,
        resources: Resources,
    ) -> None:
        self._data = entries[0]
        self._config = config
        unbuilt = [(entry.source, entry.layout) for entry in entries if isinstance(entry, Unbuilt)]
        self._builds = BuildPreview(unbuilt, resources)

        table, *validation = map(statistics_of, entries)
        holds_rows_out = bool(given.valid_where or given.valid_draw or given.has_folds)
        if holds_rows_out:
            validation.append(table)
        if holds_rows_out or given.where:
            table = replace(table, is_estimate=True, is_filtered=True)
        earlier = config.resumed or (config.initial and config.initial.content)
        # Until the labels have settled the objective, the plainest one stands in for it.
        self._work = Workload(
            table=table,
            validation=validation,
            params=config.params,
            loss=SquaredError(1),
            metrics=[],
            rounds=int(config.rounds),
            resumed_bytes=sum(tree.nbytes for tree in earlier.trees) if earlier else 0,
        )

    def before_labels(self) -> None:
        """Refuse a job that does not fit, whatever its labels are.

        The limit to quote depends on the objective and its classes, so a refusal reads the labels.
        """
        least = self._largest_step(MemoryRequirements(self._work).least())
        if self._builds.budget.fits(least):
            return
        work = self._work
        # A label may seem wrong only because weights and conditions are not applied here.
        with suppress(InputError):
            labels = self._read_labels()
            if labels is not None:
                work = self._with(self._config.learning(labels, roles_of(self._data)))
        self._check(work)

    def after_labels(self, learning: Learning) -> None:
        """Refuse a job that does not fit with the objective that its labels have settled."""
        self._check(self._with(learning))

    def _read_labels(self) -> Labels | None:
        data = self._data
        if isinstance(data, BlockStore):
            return labels_of(weighted_rows(data))
        objective = self._config.params.objective
        may_have_classes = objective is None or objective_named(objective).is_multiclass
        return self._builds.read_labels(data.source, data.layout, finds_classes=may_have_classes)

    def _with(self, learning: Learning) -> Workload:
        return replace(self._work, loss=learning.loss, metrics=learning.metrics)

    def _check(self, work: Workload) -> None:
        """Refuse in the name of the step that may need most."""
        training = MemoryRequirements(work)
        at_most = self._largest_step(training.at_most())
        job = None if at_most is self._builds.needs else "Training"
        self._builds.budget.check(self._largest_step(training.least()), at_most=at_most, job=job)

    def _largest_step(self, training: list[Need]) -> list[Need]:
        return largest_step([self._builds.needs, [*training, self._builds.leftover]])
