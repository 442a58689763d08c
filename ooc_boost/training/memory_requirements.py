"""The memory that training cannot do without: what every run takes, and what its method adds."""

from dataclasses import replace

from ooc_storage import FeatureKind
from ooc_storage.runtime.budget import Need, largest_step
from ooc_storage.runtime.communicator import EXCHANGE_BYTES
from ooc_storage.sizes import MIB

from ..ensemble.predictor import LAYOUT_COPIES
from ..features.base import FEATURE_BYTES
from ..kernels import late_compiler, training_compiler
from ..objectives import quantiles
from ..rows import sampling
from ..tree import grower
from ..tree.forest import ForestSize
from . import validation
from .encoding.needs import encoder_need, fitting_needs
from .methods.registry import tree_method_for
from .workload import Workload

# Trees of up to this many nodes in a level are planned for from the start. Wider ones get their
# memory as their nodes come to exist.
_FIRST_WIDTH = 64
# With less room, a wide level would take a pass for every few nodes.
_LEAST_HISTOGRAM_BYTES = 8 * MIB
# What counting rows and choosing categories leave in memory, beside the categories themselves.
_CHOOSING_BYTES = 24 * MIB


class MemoryRequirements:
    """A workload's needs. A run is a series of steps, and takes what its largest step does.

    Attributes:
        work: The workload.
        first_forest: The size of the trees that the first plan allows for.
        compiler: What compiling the kernels may take.
        lasting: What is in memory by the end of the first round, and stays.
    """

    def __init__(self, work: Workload) -> None:
        self.work = work
        self._method = tree_method_for(work.params, work.table.rows)
        self._own = self._method.needs(work)
        self.first_forest = min(work.forest_of(_FIRST_WIDTH), work.largest_forest)
        self.compiler = training_compiler()
        self._records = [
            *(table.index for table in (work.table, *work.validation)),
            Need("the features' records", len(work.table.names) * FEATURE_BYTES),
        ]
        self.lasting = [self.compiler, *self._records, *self._own.lasting]

    def least(self) -> list[Need]:
        """Return the largest step of a run on one thread, whose trees stay narrow."""
        return self.peak(self.first_forest, threads=1)

    def at_most(self) -> list[Need]:
        """Return the largest step that a run on one thread can come to have."""
        work = self.work
        table = work.table
        is_plain = set(table.kinds) == {FeatureKind.NUMBER}
        is_uncounted = table.is_filtered and table.is_estimate
        is_settled = work.is_encoded or (is_plain and not is_uncounted)
        cases = work.worst_cases()
        if not is_settled:
            cases = [replace(case, is_encoded=True) for case in cases]
        worst = largest_step(
            MemoryRequirements(case).peak(work.largest_forest, threads=1) for case in cases
        )
        if is_settled:
            return worst
        categories = _CHOOSING_BYTES + int(sum(cases[0].category_counts) * table.category_bytes)
        return largest_step(
            [self.least(), [*worst, Need("the categories", categories), encoder_need(work)]]
        )

    def peak(self, forest: ForestSize, threads: int) -> list[Need]:
        """Return the largest step of the whole run."""
        in_rounds = [*self.lasting, *self.round(forest, threads)]
        return largest_step([self.preparing(threads), in_rounds], threads)

    def preparing(self, threads: int) -> list[Need]:
        """Return the largest step before the first round."""
        work = self.work
        steps = [[self.compiler, *step] for step in self._own.preparing]
        if work.resumed_bytes:
            layout = Need("the trees so far", LAYOUT_COPIES * work.resumed_bytes)
            steps.append([self.compiler, layout, work.block_state(0), *work.table.dense_values])
        if work.lacks_categories:  # They are chosen before most kernels are compiled.
            size = work.table.vocabulary_bytes
            advice = "exclude any columns of long text"
            choosing = Need("choosing categories", size, per_thread=True, advice=advice)
            steps.append([late_compiler(), choosing])
        if not work.is_encoded:
            steps.append([late_compiler(), *fitting_needs(work)])
        return [*self._records, *self._exchange, *largest_step(steps, threads)]

    def round(self, forest: ForestSize, threads: int) -> list[Need]:
        """Return the largest step of a round that grows `forest`, beside what is `lasting`."""
        work = self.work
        steps = list(self._own.round_steps)
        for table in work.validation:
            rounds = self._method.most_rounds_together(work)
            steps.append(validation.scoring_needs(table, work, rounds))
        if work.loss.quantile is not None:
            leaves = forest.nodes // 2 + work.outputs
            refit = Need("the leaves' quantiles", quantiles.thread_bytes(leaves), per_thread=True)
            steps.append([refit, work.block_state(0), *work.table.dense_values])

        needs = [*self._own.workspace, *self._exchange, *self._nodes(forest)]
        needs.append(Need("histograms", self.least_histogram_bytes, advice=work.bins_advice))
        if work.params.sampling_method != "uniform":
            needs.append(Need("the sampler's scores", work.table.blocks * sampling.BLOCK_BYTES))
        return [*needs, *largest_step(steps, threads)]

    @property
    def least_histogram_bytes(self) -> int:
        """The room for histograms that a round always has."""
        useful = self.useful_histogram_bytes(self.work.largest_forest, threads=1)
        return min(useful, _LEAST_HISTOGRAM_BYTES)

    def useful_histogram_bytes(self, forest: ForestSize, threads: int) -> int:
        """Return enough that no level is built in batches, and each parent's histogram is kept."""
        return self._method.useful_histogram_bytes(self.work, forest.open_nodes, threads)

    def _nodes(self, forest: ForestSize) -> list[Need]:
        """Return what the trees take while they grow."""
        work = self.work
        most_categories = max(work.category_counts)
        shared = grower.shared_bytes(forest, work.params, len(work.table.names), most_categories)
        shared += self._method.routing_bytes(work, forest)
        each_thread = grower.thread_bytes(forest, work.params, most_categories)
        each_thread += self._method.search_bytes(forest)
        need = Need("the trees' nodes", shared, advice="lower max_depth or max_leaves")
        return [need, need._replace(size=each_thread, per_thread=True)]

    @property
    def _exchange(self) -> list[Need]:
        return [Need("messages between workers", EXCHANGE_BYTES)] if self.work.is_shared else []
