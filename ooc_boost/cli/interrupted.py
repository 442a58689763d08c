"""Saving the finished rounds of a training that stops early and has no checkpoint."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ooc_storage.errors import OocBoostError

from ..model.model import Model
from ..training.callbacks import TrainingCallback

log = logging.getLogger("ooc_boost")


class _ModelWatch(TrainingCallback):
    """Holds on to the model that is being trained."""

    model: Model | None = None

    def before_training(self, model: Model) -> Model:
        self.model = model
        return model


@contextmanager
def saving_if_stopped(output: Path) -> Iterator[TrainingCallback]:
    """Yield a callback for training. If that is interrupted or fails, save its finished rounds.

    They go beside `output` and not in it, since it may hold a complete model from an earlier run.
    """
    watch = _ModelWatch()
    try:
        yield watch
    except (KeyboardInterrupt, OocBoostError):
        if watch.model is not None and watch.model.num_boosted_rounds():
            _save_beside(watch.model, output)
        raise


def _save_beside(model: Model, output: Path) -> None:
    """Save `model` under a new name beside `output`, and log where, or why it could not be."""
    # No file is replaced, since an earlier run may have got further.
    path = output.with_name(f"{output.stem}.interrupted.json")
    number = 1
    while path.exists():
        number += 1
        path = output.with_name(f"{output.stem}.interrupted-{number}.json")
    try:
        model.save_model(path)
    except OocBoostError as error:
        log.warning("The finished rounds could not be saved. %s", error)
    else:
        message = "Saved the %s finished rounds as %r. With --checkpoint, a run can resume."
        log.warning(message, f"{model.num_boosted_rounds():,}", str(path))
