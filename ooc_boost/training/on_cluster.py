"""Growing rounds on a cluster. Each worker runs the usual setup on its share of the blocks."""

from contextlib import ExitStack, suppress

from ooc_storage.arrays import ceil_div
from ooc_storage.cluster.crew import Cluster
from ooc_storage.cluster.links import WorkerLostError
from ooc_storage.cluster.member import Seat
from ooc_storage.cluster.sharing import require_shared
from ooc_storage.progress import Progress
from ooc_storage.resources import peak_memory
from ooc_storage.store import BlockStore
from ooc_storage.team import Team
from ooc_storage.views import share_of

from ..model.content import ModelContent
from ..search.row_sampling import copies_sample
from ..search.sample_copy import RUN_BLOCKS
from .brief import Baselines, Brief, Effort, Grown, WorkerEffort
from .setup import LocalSetup, set_up


class ClusterSetup:
    def __init__(
        self, stack: ExitStack, brief: Brief, cluster: Cluster, progress: Progress
    ) -> None:
        unit = RUN_BLOCKS if copies_sample(brief.learning.params) else 1
        units = ceil_div(len(brief.store.blocks), unit)
        self._crew = stack.enter_context(cluster.crew(units, progress))
        prepared, *_ = self._crew.all(_set_up, brief, unit)
        assert prepared is not None
        self.start, self.baselines = prepared
        self._efforts = [Effort()]
        stack.push(self._finish)

    def grow_round(self, number: int) -> Grown:
        grown, *_ = self._crew.all(_grow_round, number)
        assert grown is not None
        return grown

    def after_round(self, number: int, rounds: int, tree_bytes: int) -> None:
        """The workers keep no trees, and see to their own memory."""

    def effort(self) -> Effort:
        passes, read, scratch, waited, workers = zip(*self._efforts, strict=True)
        return Effort(max(passes), sum(read), sum(scratch), sum(waited), sum(workers, ()))

    def _finish(self, kind: object, error: object, traceback: object) -> None:
        with suppress(WorkerLostError):  # The model is whole, and only figures are lost.
            self._efforts = self._efforts if error else self._crew.all(_finish)


def _share(store: BlockStore, team: Team, unit: int = 1) -> BlockStore:
    blocks = len(store.blocks)
    ends = (ceil_div(blocks, unit) * rank // team.size for rank in (team.rank, team.rank + 1))
    return share_of(store, range(*(min(blocks, end * unit) for end in ends)))


def _set_up(seat: Seat, brief: Brief, unit: int) -> tuple[ModelContent, Baselines] | None:
    """Every member comes to the same results, here and in each round, so one sends them."""
    stores, team = [brief.store, *brief.validation.values()], seat.team
    require_shared((f for s in stores for f in (s.data_folder, *s.shards)), seat.address)
    validation = {name: _share(store, team) for name, store in brief.validation.items()}
    own = brief._replace(store=_share(brief.store, team, unit), validation=validation)
    seat.state = setup = set_up(seat.stack, own, seat.resources, team)
    team.bytes_sent = 0
    return None if team.rank else (setup.start, setup.baselines)


def _grow_round(seat: Seat, number: int) -> Grown | None:
    setup: LocalSetup = seat.state
    grown = setup.grow_round(number)
    setup.after_round(number, number + 1, 0)
    return None if seat.team.rank else grown


def _finish(seat: Seat) -> Effort:
    setup: LocalSetup = seat.state
    seat.stack.close()
    return setup.effort()._replace(workers=(WorkerEffort(seat.team.bytes_sent, peak_memory()),))
