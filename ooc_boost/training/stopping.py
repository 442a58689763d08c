"""Early stopping: the best round so far, and when to give up on a better one."""

import math

from ooc_storage.errors import InputError

from .callbacks import History


class EarlyStopping:
    def __init__(self, patience: int, data: str, higher_is_better: bool) -> None:
        self._patience, self._data = patience, data
        self._sign = 1 if higher_is_better else -1
        self.best_round: int | None = None
        self.best_score = -self._sign * math.inf

    def stops_after(self, epoch: int, history: History) -> bool:
        *_, (metric, scores) = history[self._data].items()
        if math.isnan(score := scores[epoch]):
            cause = ", as that set has only one class" * metric.startswith("auc")
            raise InputError(
                f"Early stopping cannot follow {metric} on {self._data!r}: it is undefined{cause}."
            )
        if self.best_round is None or self._sign * score > self._sign * self.best_score:
            self.best_round, self.best_score = epoch, score
        return epoch - self.best_round >= self._patience
