"""Early stopping: the best round so far, and when to give up on a better one."""

import math

from ooc_storage.errors import InputError

from .callbacks import History, Scores

# The best round, if none has improved on the initial model.
NO_ROUND = -1


class EarlyStopping:
    """Tracks the best round by the last metric of the validation set named `data`.

    Training stops once `patience` rounds in a row have not improved on it.
    """

    def __init__(self, patience: int, data: str, higher_is_better: bool) -> None:
        self._patience = patience
        self._data = data
        self._sign = 1 if higher_is_better else -1
        self.restart({})

    def restart(self, initial: Scores) -> None:
        """Forget every round. Any initial model's scores are the first to beat."""
        self.best_round: int | None = None
        self.best_score = -self._sign * math.inf
        if initial:
            *_, (metric, score) = initial[self._data].items()
            self._offer(NO_ROUND, metric, score)

    def stops_after(self, epoch: int, history: History) -> bool:
        """Take round `epoch`'s score from `history`, and return whether training should stop."""
        *_, (metric, scores) = history[self._data].items()
        best_round = self._offer(epoch, metric, scores[epoch])
        return epoch - best_round >= self._patience

    def _offer(self, epoch: int, metric: str, score: float) -> int:
        """Record the score if it is the best so far, and return the best round."""
        if math.isnan(score):
            cause = ", as that set has only one class" if metric.startswith("auc") else ""
            raise InputError(
                f"Early stopping cannot follow {metric} on {self._data!r}: it is undefined{cause}."
            )
        if self.best_round is None or self._sign * score > self._sign * self.best_score:
            self.best_round = epoch
            self.best_score = score
        return self.best_round
