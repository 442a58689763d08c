"""LambdaMART: objectives that order the rows within each group."""

import numpy as np

from ooc_storage import LabelSummary, Targets, group_bounds
from ooc_storage.arrays import Array
from ooc_storage.errors import InputError

from ..kernels import ranking as kernels
from .base import GradientSums, LabelRange, Objective, Settings

_MAX_EXP_GAIN_GRADE = 31  # XGBoost's limit.


def grade_range(settings: Settings) -> LabelRange:
    """Return the relevance grades that NDCG accepts as labels."""
    if not settings.ndcg_exp_gain:
        return LabelRange(0)
    advice = "To take the labels as the gains themselves, set ndcg_exp_gain=false."
    return LabelRange(0, _MAX_EXP_GAIN_GRADE, is_whole=True, advice=advice)


def gains_of(labels: Array, settings: Settings) -> Array:
    """Return each row's float64 NDCG gain: 2**label - 1 with `ndcg_exp_gain`, else the label."""
    if settings.ndcg_exp_gain:
        return np.exp2(labels, dtype=np.float64) - 1
    return labels.astype(np.float64)


def groups_of(targets: Targets) -> tuple[Array, Array | None]:
    """Return the query groups' row offsets, (groups + 1,), and their weights, (groups,) or None.

    Raises `InputError` if the rows of a group differ in weight.
    """
    assert targets.groups is not None
    bounds = group_bounds(targets.groups)
    weights = targets.weights
    if weights is None:
        return bounds, None
    if not np.array_equal(weights, weights[bounds[:-1]].repeat(np.diff(bounds))):
        raise InputError("Ranking weighs whole groups, so a group's rows must have one weight.")
    return bounds, weights[bounds[:-1]]


class RankPairwise(Objective):
    """Logistic loss on pairs of rows that are in one query group and differ in label."""

    name = "rank:pairwise"
    section = "lambdarank_param"
    setting_names = (
        "lambdarank_num_pair_per_sample",
        "lambdarank_normalization",
        "lambdarank_score_normalization",
        "ndcg_exp_gain",
    )
    by_group = True
    label_count = 1
    weighs_by_ndcg = False
    weighs_by_precision = False

    @classmethod
    def outputs_for(cls, labels: int, settings: Settings) -> int:
        return 1

    @property
    def default_metric(self) -> str:
        return f"ndcg@{self.settings.lambdarank_num_pair_per_sample}"

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        settings = self.settings
        labels = targets.labels
        pairing = kernels.Pairing(
            top=settings.lambdarank_num_pair_per_sample,
            by_ndcg=self.weighs_by_ndcg,
            by_precision=self.weighs_by_precision,
            by_distance=settings.lambdarank_score_normalization,
            is_normalised=settings.lambdarank_normalization,
        )
        gains = gains_of(labels, settings) if self.weighs_by_ndcg else labels.astype(np.float64)
        bounds = groups_of(targets)[0]
        kernels.lambdas(margins[0], gains, bounds, pairing, gradients[0], hessians[0])

    def typical_hessian(self, sums: GradientSums, label: LabelSummary) -> float:
        """Return 1, since the pairs' gradients do not depend on the scale of the labels."""
        return 1.0

    def intercept(self, sums: Array) -> Array:
        return np.zeros(1, np.float32)


class RankNdcg(RankPairwise):
    """The pairwise loss, with each pair weighted by how much swapping it would change NDCG."""

    name = "rank:ndcg"
    weighs_by_ndcg = True

    @property
    def label_range(self) -> LabelRange:
        return grade_range(self.settings)


class RankMap(RankPairwise):
    """The pairwise loss, with each pair weighted by its swap's change in average precision."""

    name = "rank:map"
    weighs_by_precision = True
    label_range = LabelRange(
        0, 1, is_whole=True, advice="Use rank:ndcg, or a condition such as 'grade>0' as the label."
    )

    @property
    def default_metric(self) -> str:
        return f"map@{self.settings.lambdarank_num_pair_per_sample}"
