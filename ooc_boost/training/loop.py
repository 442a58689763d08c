"""The boosting loop, with its callbacks, early stopping and checkpoints."""

import logging
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from ooc_storage.errors import OocBoostError, ParameterError
from ooc_storage.runtime.clock import working_time
from ooc_storage.runtime.progress import Progress

from ..ensemble.content import with_intercepts_in_leaves
from ..ensemble.tree import Tree
from ..features.encoded import with_encoders_of
from ..model.model import Model, content_of
from ..rows.gradients import Carried
from .callbacks import History, Scores, latest_scores
from .checkpoint import Checkpoint, Finished
from .config import Learning, TrainingConfig
from .early_stopping import EarlyStopping
from .inputs import Baselines, Booster, GrownRound, IoCounters, WorkerCounters

log = logging.getLogger("ooc_boost")


@dataclass
class RunRecord:
    """The scores, timings and I/O counts of a run. None of it goes into the model file."""

    history: History = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)  # By phase, such as "prepare".
    round_seconds: list[float] = field(default_factory=list)
    rounds: int = 0
    passes: int = 0
    bytes_read: int = 0
    scratch_bytes_read: int = 0
    workers: tuple[WorkerCounters, ...] = ()
    baselines: Baselines = field(default_factory=lambda: Baselines({}, {}))
    rounds_kept: int = 0  # Early stopping drops the rounds after the best one.
    higher_is_better: dict[str, bool] = field(default_factory=dict)  # By metric, where known.

    @property
    def final_scores(self) -> Scores:
        """The validation scores of the model that the run returned."""
        if not self.rounds_kept:
            return self.baselines.initial
        return {
            name: {metric: scores[self.rounds_kept - 1] for metric, scores in by_metric.items()}
            for name, by_metric in self.history.items()
        }

    def note(self, io_counters: IoCounters) -> None:
        """Copy a booster's I/O counters into the record."""
        self.passes = io_counters.passes
        self.bytes_read = io_counters.bytes_read
        self.scratch_bytes_read = io_counters.scratch_bytes_read
        self.workers = io_counters.workers
        self.seconds["waiting_for_reads"] = io_counters.seconds_waited


@dataclass
class Rounds:
    """The boosting loop, and the rounds that it has finished.

    It outlives a booster: after a damaged cache or a lost worker, `run` is called again with a new
    one. Rounds are numbered from 0, not counting those of an initial model.
    """

    config: TrainingConfig
    learning: Learning
    stopping: EarlyStopping | None
    checkpoint: Checkpoint | None
    record: RunRecord

    def __post_init__(self) -> None:
        self._model: Model | None = None
        # The last round that was begun. A retried round does not call `before_iteration` again.
        self._begun = -1
        self._total = int(self.config.rounds)
        self._outputs = self.learning.objective.outputs
        self._first = 0 if self.config.initial is None else self.config.initial.rounds
        self._trees: list[Tree] = []  # Including those of an initial model.
        self._base_score = np.empty(0, np.float32)
        # The number of finished rounds, and the state that the last one left. They are one tuple,
        # set in one step, so that an interrupt never leaves half a round in it.
        self._reached: tuple[int, Carried | None] = 0, None
        if self.checkpoint is not None and self.checkpoint.finished is not None:
            self._resume(self.checkpoint.finished)

    @property
    def to_go_on_from(self) -> Finished | None:
        """The finished rounds that a new booster must catch up with, or None if there are none."""
        return self._finished() if self.record.rounds else None

    @property
    def rounds_left(self) -> int:
        """How many rounds are still to be grown."""
        return self._total - self.record.rounds

    def run(self, booster: Booster, progress: Progress) -> Model:
        """Grow the remaining rounds, unless training is stopped early, and return the model."""
        callbacks = self.config.callbacks
        model = self._model or self._begin(booster)
        history = self.record.history
        numbers = range(self.record.rounds, self._total)
        # A booster may grow several rounds at once. They are still recorded one by one, and any
        # that come after a stop are dropped.
        ahead: deque[GrownRound] = deque()
        with progress.task("Boosting", len(numbers), "rounds") as task:
            for number in numbers:
                due = callbacks if number > self._begun else ()
                self._begun = number
                # The answers go into lists, so that every callback is called even if one stops.
                stops = [hook.before_iteration(model, number, history) for hook in due]
                if any(stops):
                    break
                grown = [] if ahead else self._grow(booster, number)
                ahead.extend(grown)
                self._add_round(booster, number, ahead.popleft(), may_save=not ahead)
                task.advance(len(grown), latest_scores(history))
                stops = [hook.after_iteration(model, number, history) for hook in callbacks]
                if self._is_out_of_patience(number) or any(stops):
                    break
            if ahead:
                task.advance(-len(ahead), latest_scores(history))
        self._save()
        return self._final_model(booster)

    def rescue(self) -> None:
        """Save the finished rounds to the checkpoint, after a failure or an interrupt.

        A failure to save is only logged, so that it does not hide the first one.
        """
        rounds, carried = self._reached
        if self.checkpoint is None or carried is None:
            return
        try:
            self._save()
        except OocBoostError as error:
            log.warning("The latest rounds could not be saved. %s", error)
        else:
            message = "Saved %s rounds in %r. The same training will resume from there."
            log.warning(message, f"{rounds:,}", str(self.checkpoint.path))

    def _begin(self, booster: Booster) -> Model:
        """Make the model that the callbacks see, and call their `before_training`.

        That model shares this object's list of trees, and so grows with each round.
        """
        self.record.baselines = booster.baselines
        self._replay_early_stopping(booster.baselines.initial)
        if not self.record.rounds:
            self._trees = list(booster.start.trees)
            self._base_score = booster.start.base_score
        self._model = Model(booster.start._replace(base_score=self._base_score, trees=self._trees))
        for callback in self.config.callbacks:
            returned = callback.before_training(self._model)
            # The booster has already computed its margins from this model.
            if isinstance(returned, Model) and returned is not self._model:
                raise ParameterError(
                    f"{type(callback).__name__}.before_training returned another model. "
                    "To start from that one, give it as init_model."
                )
        return self._model

    def _final_model(self, booster: Booster) -> Model:
        """Return the model of the rounds that are kept: all, or those up to the best one."""
        best_round = None if self.stopping is None else self.stopping.best_round
        kept = self.record.rounds if best_round is None else best_round + 1
        self.record.rounds_kept = kept
        self._reached = 0, None
        del self._trees[self._tree_count(kept) :]
        content = booster.start
        if kept:
            content = content._replace(base_score=self._base_score, trees=self._trees)
        elif self.record.rounds and self.config.initial is not None:
            # The new parameters grew none of the trees, so the model keeps its earlier ones.
            # So it does its encoders, which the new rows may have changed.
            earlier = self.config.initial.content
            columns = with_encoders_of(earlier.columns, content.columns)
            content = content._replace(params=earlier.params, columns=columns)
        model = Model(with_intercepts_in_leaves(content))
        if self.stopping is not None and best_round is not None:
            model.best_iteration = self._first + best_round
            model.best_score = self.stopping.best_score
        return model

    def _grow(self, booster: Booster, number: int) -> list[GrownRound]:
        """Have the booster grow its next rounds, whose times then add up to the time waited."""
        began = working_time()
        grown = booster.grow_rounds(self._first + number, most=self._total - number)
        counted = sum(each.growing_seconds + each.validation_seconds for each in grown)
        overhead = (working_time() - began - counted) / len(grown)
        return [each._replace(growing_seconds=each.growing_seconds + overhead) for each in grown]

    def _add_round(self, booster: Booster, number: int, grown: GrownRound, may_save: bool) -> None:
        """Record a round's trees and scores, and save a checkpoint if one is due."""
        record = self.record
        began = working_time()
        trees, scores, carried, growing_seconds, validation_seconds = grown
        self._trees += trees
        for name, by_metric in scores.items():
            for metric, score in by_metric.items():
                record.history.setdefault(name, {}).setdefault(metric, []).append(score)
        record.seconds["validate"] += validation_seconds
        record.rounds = number + 1
        self._reached = record.rounds, carried
        if may_save and self.checkpoint is not None and self.checkpoint.is_due:
            self._save()
        booster.after_round(number, self._total, sum(tree.nbytes for tree in trees))
        recording_seconds = working_time() - began
        record.round_seconds.append(growing_seconds + validation_seconds + recording_seconds)

    def _is_out_of_patience(self, number: int) -> bool:
        return self.stopping is not None and self.stopping.stops_after(number, self.record.history)

    def _resume(self, finished: Finished) -> None:
        """Take over a checkpoint's rounds, up to the number that this run asks for."""
        saved = len(finished.trees) // self._outputs - self._first
        self.record.history.update(finished.history)
        self._trees = list(finished.trees)
        self._base_score = finished.base_score
        self._reached = saved, finished.carried
        self._rewind(min(saved, self._total))
        # If the run has ended by its own scores, the booster need not prepare for more rounds.
        self._replay_early_stopping({})
        log.warning("Resuming from the checkpoint, which has %s rounds.", f"{saved:,}")

    def _replay_early_stopping(self, initial: Scores) -> None:
        """Show early stopping the scores so far, and end the run where it would have stopped."""
        if self.stopping is not None:
            self.stopping.restart(initial)
        for number in range(self.record.rounds):
            if self._is_out_of_patience(number):
                self._total = number + 1
                self._rewind(self._total)
                return

    def _rewind(self, rounds: int) -> None:
        """Drop the trees and scores of all but the first `rounds` rounds."""
        history = _until(self.record.history, rounds) if rounds else {}
        self.record.history.clear()
        self.record.history.update(history)
        del self._trees[self._tree_count(rounds) :]
        self.record.rounds = rounds
        self._reached = rounds, self._reached[1]

    def _tree_count(self, rounds: int) -> int:
        return (self._first + rounds) * self._outputs

    def _finished(self) -> Finished:
        rounds, carried = self._reached
        history = _until(self.record.history, rounds)
        trees = self._trees[: self._tree_count(rounds)]
        return Finished(self._base_score, trees, history, carried)

    def _save(self) -> None:
        if self.checkpoint and self._model:
            self.checkpoint.save(content_of(self._model), self._finished())


def _until(history: History, rounds: int) -> History:
    """Return a copy of `history` with only the first `rounds` rounds."""
    return {
        name: {metric: scores[:rounds] for metric, scores in by_metric.items()}
        for name, by_metric in history.items()
    }
