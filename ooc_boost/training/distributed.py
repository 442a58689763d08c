"""Growing rounds on a cluster. Each worker runs the usual booster on its share of the blocks."""

from contextlib import ExitStack, suppress

from ooc_storage import BlockStore, share_of
from ooc_storage.arrays import ceil_div
from ooc_storage.errors import WorkerLostError
from ooc_storage.fs.sharing import require_shared
from ooc_storage.runtime.communicator import Communicator
from ooc_storage.runtime.executor import Executor
from ooc_storage.runtime.memory import peak_memory
from ooc_storage.runtime.progress import Progress
from ooc_storage.runtime.worker_context import WorkerContext

from ..ensemble.content import ModelContent
from .booster import LocalBooster
from .inputs import Baselines, GrownRound, IoCounters, TrainingInputs, WorkerCounters
from .methods.registry import tree_method_for
from .preparation import make_booster


class DistributedBooster:
    """The client's handle on a worker group, in which each worker runs a `LocalBooster`.

    The group is released when `stack` closes.
    """

    def __init__(
        self, stack: ExitStack, inputs: TrainingInputs, cluster: Executor, progress: Progress
    ) -> None:
        params = inputs.learning.params
        rows = inputs.store.rows
        unit = tree_method_for(params, rows).blocks_kept_together(params, rows)
        units = ceil_div(len(inputs.store.blocks), unit)
        self._group = stack.enter_context(cluster.worker_group(units, progress))
        prepared, *_ = self._group.run_on_all(_make_booster, inputs, unit)
        assert prepared is not None
        self.start, self.baselines = prepared
        self._io_counters = [IoCounters()]
        stack.push(self._finish)

    def grow_rounds(self, first: int, most: int) -> list[GrownRound]:
        """Have all the workers grow the rounds together, and return rank 0's result."""
        grown, *_ = self._group.run_on_all(_grow_rounds, first, most)
        assert grown is not None
        return grown

    def after_round(self, number: int, rounds: int, tree_bytes: int) -> None:
        """Do nothing: the workers keep no trees, and manage their own memory."""

    def io_counters(self) -> IoCounters:
        """Return the workers' counters added up. Passes are joint, and so are counted once."""
        passes, read, scratch, waited, workers = zip(*self._io_counters, strict=True)
        return IoCounters(
            passes=max(passes),
            bytes_read=sum(read),
            scratch_bytes_read=sum(scratch),
            seconds_waited=sum(waited),
            workers=sum(workers, ()),
        )

    def _finish(self, kind: object, error: object, traceback: object) -> None:
        """Close the workers' boosters and collect their counters, unless the run has failed."""
        if error:
            return
        with suppress(WorkerLostError):  # The model is complete, and only counters are lost.
            self._io_counters = self._group.run_on_all(_finish)


def _share(store: BlockStore, communicator: Communicator, unit: int = 1) -> BlockStore:
    """Return this rank's consecutive blocks of `store`, cut at multiples of `unit` blocks."""
    blocks = len(store.blocks)
    units = ceil_div(blocks, unit)
    first_unit = units * communicator.rank // communicator.size
    end_unit = units * (communicator.rank + 1) // communicator.size
    return share_of(store, range(min(blocks, first_unit * unit), min(blocks, end_unit * unit)))


def _make_booster(
    worker: WorkerContext, inputs: TrainingInputs, unit: int
) -> tuple[ModelContent, Baselines] | None:
    """On a worker: make the booster for its share, and return its start and baselines.

    Every worker comes to the same results, here and in each round, so only rank 0 sends them.
    """
    stores = [inputs.store, *inputs.validation.values()]
    communicator = worker.communicator
    for store in stores:
        require_shared([store.data_folder, *store.shards], worker.address)
    validation = {name: _share(store, communicator) for name, store in inputs.validation.items()}
    own = inputs._replace(store=_share(inputs.store, communicator, unit), validation=validation)
    booster = make_booster(worker.stack, own, worker.resources, communicator)
    worker.state = booster
    communicator.bytes_sent = 0  # Only the traffic while boosting is reported.
    return None if communicator.rank else (booster.start, booster.baselines)


def _grow_rounds(worker: WorkerContext, first: int, most: int) -> list[GrownRound] | None:
    booster: LocalBooster = worker.state
    grown = booster.grow_rounds(first, most)
    for number in range(first, first + len(grown)):
        booster.after_round(number, rounds=number + 1, tree_bytes=0)  # The client keeps the trees.
    return None if worker.communicator.rank else grown


def _finish(worker: WorkerContext) -> IoCounters:
    """On a worker: close the booster, and return its counters."""
    booster: LocalBooster = worker.state
    worker.stack.close()
    counters = booster.io_counters()
    own = WorkerCounters(worker.communicator.bytes_sent, peak_memory())
    return counters._replace(workers=(own,))
