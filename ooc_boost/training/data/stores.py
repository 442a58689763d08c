"""The stores of a training. Sources are built into temporary ones, once all has been checked."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ooc_storage import (
    BlockStore,
    Destination,
    Labels,
    labels_of,
    weighted_rows,
    write_store,
)
from ooc_storage.fs.paths import AnyPath
from ooc_storage.runtime.resources import Resources

from ...store import announce_zeros_unlike_missing
from ..checkpoint import Checkpoint
from ..config import TrainingConfig
from .memory_check import MemoryCheck
from .opening import (
    DataOptions,
    Entry,
    Unbuilt,
    files_of,
    kinds_of,
    roles_of,
    training_data,
    validation_data,
)


class Stores(NamedTuple):
    """The rows to train on, and those to validate on."""

    training: BlockStore
    valid: list[BlockStore]  # In the order of `DataOptions.valid`.
    held_out: list[BlockStore]  # Of the training data: by conditions, and then by a draw.


class OpenData:
    """A training's data and validation sets, with their columns checked and no row read.

    Attributes:
        config: The given one, set to the chosen features.
    """

    def __init__(self, given: DataOptions, config: TrainingConfig, resources: Resources) -> None:
        self._given = given
        self._resources = resources
        self._data, self.config = training_data(given, config, resources)
        data = self._data
        filter_columns = data.manifest.filter_columns if isinstance(data, BlockStore) else ()
        kinds = self.config.choose_features(kinds_of(data), filter_columns)
        drop = given.columns.drop_missing_labels
        # None stands for the training data itself, which may be a stream that can be read once.
        self._valid = [
            None if other is given.data else validation_data(other, data, kinds, drop, resources)
            for other in given.valid
        ]

    @property
    def files(self) -> list[Path]:
        """The local paths that hold the data, which no output may replace."""
        return [file for entry in self._entries for file in files_of(entry)]

    @property
    def _entries(self) -> list[Entry]:
        return [self._data, *(entry for entry in self._valid if entry is not None)]

    def stores(self, stack: ExitStack, checkpoint: Checkpoint | None = None) -> Stores:
        """Return the stores. A temporary one lasts as long as `stack`."""
        built = [entry for entry in self._entries if isinstance(entry, BlockStore)]
        for store in built:
            stack.enter_context(store.in_use())
        if len(built) < len(self._entries):
            return self._with_sources_built(stack, checkpoint)
        whole, *others = built
        training, held_out = self._given.choose_rows(whole)
        valid = [whole if entry is None else others.pop(0) for entry in self._valid]
        return Stores(training, valid, held_out)

    def _with_sources_built(self, stack: ExitStack, checkpoint: Checkpoint | None) -> Stores:
        """Build the sources. Training checks the labels too, but a build is too slow to waste."""
        given = self._given
        config = replace(self.config, resumed=None if checkpoint is None else checkpoint.content)
        roles = roles_of(self._data)
        memory = None
        if self._resources.cluster is None:
            memory = MemoryCheck(self._entries, config, given, self._resources)
            memory.before_labels()

        def check_training_labels(labels: Labels) -> None:
            if given.where:
                return  # The conditions may leave out the labels that would be refused.
            learning = config.learning(labels, roles)
            if memory is not None:
                memory.after_labels(learning)

        has_even_groups = checkpoint is not None and checkpoint.has_even_groups
        as_store = partial(self._as_store, stack, has_even_groups)
        whole = as_store(self._data, check_training_labels)
        if isinstance(self._data, Unbuilt) and whole.manifest.is_sparse:
            announce_zeros_unlike_missing(whole)
        training, held_out = given.choose_rows(whole)
        learning = config.learning(labels_of(weighted_rows(training)), roles)

        def validation_store(entry: Entry) -> BlockStore:
            where = entry.description if isinstance(entry, BlockStore) else entry.source.description
            check = partial(learning.check_validation, roles=roles_of(entry), where=where)
            return as_store(entry, check)

        valid = [whole if entry is None else validation_store(entry) for entry in self._valid]
        return Stores(training, valid, held_out)

    def _as_store(
        self,
        stack: ExitStack,
        has_even_groups: bool,
        entry: Entry,
        check_labels: Callable[[Labels], object],
    ) -> BlockStore:
        """Check an entry's labels, and return it as a store. A source is built in scratch."""
        if isinstance(entry, BlockStore):
            check_labels(labels_of(weighted_rows(entry)))
            return entry
        if has_even_groups:
            entry = entry.as_in_format_1()
        folder = stack.enter_context(self._resources.scratch_folder()) / "store"
        destination = Destination(AnyPath.from_local(folder), is_temporary=True)
        with destination.claimed() as claimed:
            return write_store(entry.source, entry.layout, claimed, self._resources, check_labels)
