"""Growing rounds on a cluster. Each worker runs the usual setup on its share of the blocks."""

from contextlib import ExitStack, suppress

from ooc_storage.arrays import ceil_div
from ooc_storage.errors import WorkerLostError
from ooc_storage.fs.sharing import require_shared
from ooc_storage.runtime.communicator import Team
from ooc_storage.runtime.executor import Executor
from ooc_storage.runtime.progress import Progress
from ooc_storage.runtime.resources import peak_memory
from ooc_storage.runtime.worker_context import WorkerContext
from ooc_storage.store.block_store import BlockStore
from ooc_storage.store.views import share_of

from ..ensemble.content import ModelContent
from ..rows.sampling import copies_sample
from ..tree.hist.sample_copy import RUN_BLOCKS
from .booster import LocalSetup, set_up
from .inputs import Baselines, Brief, Effort, Grown, WorkerEffort


class ClusterSetup:
    def __init__(
        self, stack: ExitStack, brief: Brief, cluster: Executor, progress: Progress
    ) -> None:
        unit = RUN_BLOCKS if copies_sample(brief.learning.params) else 1
        units = ceil_div(len(brief.store.blocks), unit)
        self._group = stack.enter_context(cluster.worker_group(units, progress))
        prepared, *_ = self._group.run_on_all(_set_up, brief, unit)
        assert prepared is not None
        self.start, self.baselines = prepared
        self._efforts = [Effort()]
        stack.push(self._finish)

    def grow_round(self, number: int) -> Grown:
        grown, *_ = self._group.run_on_all(_grow_round, number)
        assert grown is not None
        return grown

    def after_round(self, number: int, rounds: int, tree_bytes: int) -> None:
        """The workers keep no trees, and see to their own memory."""

    def effort(self) -> Effort:
        passes, read, scratch, waited, workers = zip(*self._efforts, strict=True)
        return Effort(max(passes), sum(read), sum(scratch), sum(waited), sum(workers, ()))

    def _finish(self, kind: object, error: object, traceback: object) -> None:
        with suppress(WorkerLostError):  # The model is whole, and only figures are lost.
            self._efforts = self._efforts if error else self._group.run_on_all(_finish)


def _share(store: BlockStore, team: Team, unit: int = 1) -> BlockStore:
    blocks = len(store.blocks)
    ends = (ceil_div(blocks, unit) * rank // team.size for rank in (team.rank, team.rank + 1))
    return share_of(store, range(*(min(blocks, end * unit) for end in ends)))


def _set_up(
    worker: WorkerContext, brief: Brief, unit: int
) -> tuple[ModelContent, Baselines] | None:
    """Every member comes to the same results, here and in each round, so one sends them."""
    stores, team = [brief.store, *brief.validation.values()], worker.team
    require_shared((f for s in stores for f in (s.data_folder, *s.shards)), worker.address)
    validation = {name: _share(store, team) for name, store in brief.validation.items()}
    own = brief._replace(store=_share(brief.store, team, unit), validation=validation)
    worker.state = setup = set_up(worker.stack, own, worker.resources, team)
    team.bytes_sent = 0
    return None if team.rank else (setup.start, setup.baselines)


def _grow_round(worker: WorkerContext, number: int) -> Grown | None:
    setup: LocalSetup = worker.state
    grown = setup.grow_round(number)
    setup.after_round(number, number + 1, 0)
    return None if worker.team.rank else grown


def _finish(worker: WorkerContext) -> Effort:
    setup: LocalSetup = worker.state
    worker.stack.close()
    return setup.effort()._replace(workers=(WorkerEffort(worker.team.bytes_sent, peak_memory()),))
