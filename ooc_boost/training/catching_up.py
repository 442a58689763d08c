"""Giving the training rows the margins of the trees so far, by the features' values."""

from ..ensemble.content import ModelContent
from ..features.training_set import TrainingSet
from ..rows.gradients import Carried, Gradients
from ..tree.hist.finished_trees import add_to_all_rows, trees_on_values


def catch_up(
    data: TrainingSet, gradients: Gradients, model: ModelContent, carried: Carried | None
) -> None:
    """Add the trees of `model` to the training margins, and restore the sampler's state.

    The trees are added in the same order as in training, and so give the same margins. `carried` is
    the state that the last round left, or None for an initial model, which has none.
    """
    outputs = gradients.outputs
    sampler = gradients.sampler
    gradients.take_pending_intercepts()  # The first trees have them.
    if carried is not None:
        _add_trees(data, gradients, model)
        gradients.carry_on(carried)
        return
    sampler.begin_round(len(model.trees) // outputs - 1)
    if not sampler.has_scores:
        _add_trees(data, gradients, model)
        return

    def score_block(block: int) -> None:
        sampler.factors(block, gradients.derivatives(block, gradients.margins(block)))

    # The next sample depends on the sampler's scores in the last round. To compute those again,
    # stop one round short, score every block, and only then add the last round's trees.
    _add_trees(data, gradients, model._replace(trees=model.trees[:-outputs]))
    gradients.survey(data.pool)
    gradients.schedule(data.store.blocks)
    data.pool.map(score_block, data.store.blocks)
    gradients.pool_scores(data.pool.communicator)
    _add_trees(data, gradients, model._replace(trees=model.trees[-outputs:]))


def _add_trees(data: TrainingSet, gradients: Gradients, model: ModelContent) -> None:
    """Add the trees' predictions to every training row's margins, in one pass."""
    with (
        trees_on_values(model.trees, gradients.outputs, data, model.features) as trees,
        data.progress.task("Catching up", data.store.rows, "rows") as task,
    ):
        add_to_all_rows(trees, data, gradients, task)
