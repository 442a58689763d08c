"""Refusing `ooc-boost train` before it builds anything, with a limit that holds the whole job."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from ooc_storage import BuildPreview, Labels
from ooc_storage.errors import InputError
from ooc_storage.runtime.budget import Need, largest_step
from ooc_storage.runtime.resources import Resources

from ..metrics.definitions import Metric, metric_named
from ..objectives.base import Objective
from ..objectives.registry import objective_named
from ..objectives.regression import SquaredError
from ..training.config import TrainingConfig
from ..training.memory_requirements import MemoryRequirements
from ..training.workload import Workload
from .training_data import Entry, Unbuilt, statistics_of


class MemoryCheck:
    """Checks the builds of `entries`, and the training that follows them, against one budget.

    The first entry is the training data, and any others are validation sets.
    """

    def __init__(
        self, entries: Sequence[Entry], config: TrainingConfig, resources: Resources
    ) -> None:
        self._entries = entries
        self._params = config.params
        unbuilt = [(entry.source, entry.layout) for entry in entries if isinstance(entry, Unbuilt)]
        self._builds = BuildPreview(unbuilt, resources)

    def before_labels(self, check_labels: Callable[[Labels], object]) -> None:
        """Refuse a job that does not fit, whatever its labels are.

        The limit to quote depends on the number of classes. So before a refusal, the labels are
        read and handed to `check_labels`, which is to call `with_objective`.
        """
        params = self._params
        kind = SquaredError if params.objective is None else objective_named(params.objective)
        loss = kind(params.num_class or 1)
        metrics = [metric_named(name) for name in params.eval_metric]
        if self._builds.budget.fits(self._largest_step(self._training(loss, metrics).least())):
            return
        data = self._entries[0]
        may_have_classes = params.objective is None or loss.is_multiclass
        if may_have_classes and isinstance(data, Unbuilt):
            # Whether a label is acceptable depends on its row's weight, which is not read here.
            with suppress(InputError):
                labels = self._builds.read_labels(data.source, data.layout)
                if labels is not None:
                    check_labels(labels)
        self.with_objective(loss, metrics)

    def with_objective(self, loss: Objective, metrics: Sequence[Metric]) -> None:
        """Refuse a job that does not fit with this objective, in the name of its largest step."""
        training = self._training(loss, metrics)
        at_most = self._largest_step(training.at_most())
        job = None if at_most is self._builds.needs else "Training"
        self._builds.budget.check(self._largest_step(training.least()), at_most=at_most, job=job)

    def _training(self, loss: Objective, metrics: Sequence[Metric]) -> MemoryRequirements:
        table, *validation = map(statistics_of, self._entries)
        return MemoryRequirements(Workload(table, validation, self._params, loss, metrics))

    def _largest_step(self, training: list[Need]) -> list[Need]:
        return largest_step([self._builds.needs, [*training, self._builds.leftover]])
