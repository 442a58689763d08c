"""Growing rounds on a cluster. Each worker runs the usual booster on its share of the blocks."""

from contextlib import ExitStack, suppress

from ooc_storage.arrays import ceil_div
from ooc_storage.errors import WorkerLostError
from ooc_storage.fs.sharing import require_shared
from ooc_storage.runtime.communicator import Communicator
from ooc_storage.runtime.executor import Executor
from ooc_storage.runtime.progress import Progress
from ooc_storage.runtime.resources import peak_memory
from ooc_storage.runtime.worker_context import WorkerContext
from ooc_storage.store.block_store import BlockStore
from ooc_storage.store.views import share_of

from ..ensemble.content import ModelContent
from .booster import LocalBooster, make_booster
from .inputs import Baselines, GrownRound, IoCounters, TrainingInputs, WorkerCounters
from .methods.registry import tree_method_for


class DistributedBooster:
    def __init__(
        self, stack: ExitStack, inputs: TrainingInputs, cluster: Executor, progress: Progress
    ) -> None:
        params = inputs.learning.params
        unit = tree_method_for(params).blocks_kept_together(params)
        units = ceil_div(len(inputs.store.blocks), unit)
        self._group = stack.enter_context(cluster.worker_group(units, progress))
        prepared, *_ = self._group.run_on_all(_make_booster, inputs, unit)
        assert prepared is not None
        self.start, self.baselines = prepared
        self._io_counters = [IoCounters()]
        stack.push(self._finish)

    def grow_round(self, number: int) -> GrownRound:
        grown, *_ = self._group.run_on_all(_grow_round, number)
        assert grown is not None
        return grown

    def after_round(self, number: int, rounds: int, tree_bytes: int) -> None:
        """The workers keep no trees, and see to their own memory."""

    def io_counters(self) -> IoCounters:
        passes, read, scratch, waited, workers = zip(*self._io_counters, strict=True)
        return IoCounters(max(passes), sum(read), sum(scratch), sum(waited), sum(workers, ()))

    def _finish(self, kind: object, error: object, traceback: object) -> None:
        with suppress(WorkerLostError):  # The model is whole, and only figures are lost.
            self._io_counters = self._io_counters if error else self._group.run_on_all(_finish)


def _share(store: BlockStore, communicator: Communicator, unit: int = 1) -> BlockStore:
    blocks = len(store.blocks)
    ends = (
        ceil_div(blocks, unit) * rank // communicator.size
        for rank in (communicator.rank, communicator.rank + 1)
    )
    return share_of(store, range(*(min(blocks, end * unit) for end in ends)))


def _make_booster(
    worker: WorkerContext, inputs: TrainingInputs, unit: int
) -> tuple[ModelContent, Baselines] | None:
    """Every worker comes to the same results, here and in each round, so one sends them."""
    stores = [inputs.store, *inputs.validation.values()]
    communicator = worker.communicator
    require_shared((f for s in stores for f in (s.data_folder, *s.shards)), worker.address)
    validation = {name: _share(store, communicator) for name, store in inputs.validation.items()}
    own = inputs._replace(store=_share(inputs.store, communicator, unit), validation=validation)
    worker.state = booster = make_booster(worker.stack, own, worker.resources, communicator)
    communicator.bytes_sent = 0
    return None if communicator.rank else (booster.start, booster.baselines)


def _grow_round(worker: WorkerContext, number: int) -> GrownRound | None:
    booster: LocalBooster = worker.state
    grown = booster.grow_round(number)
    booster.after_round(number, number + 1, 0)
    return None if worker.communicator.rank else grown


def _finish(worker: WorkerContext) -> IoCounters:
    booster: LocalBooster = worker.state
    worker.stack.close()
    return booster.io_counters()._replace(
        workers=(WorkerCounters(worker.communicator.bytes_sent, peak_memory()),)
    )
