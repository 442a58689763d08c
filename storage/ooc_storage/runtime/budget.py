"""The memory budget, from which every job reserves what it is about to allocate.

A component describes its memory as `Need`s, in the module that allocates it. A job requires what it
cannot do without, and then takes what is spare for more threads, larger buffers and resident data.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..errors import MemoryLimitError
from ..sizes import MIB, format_size
from .memory import memory_in_use, release_memory, resident_memory

# Enough to compile the kernels, and to build, train or predict on an ordinary table. A refusal that
# comes before anything is known of the job adds this to its figure.
ORDINARY_JOB_BYTES = 320 * MIB
_QUOTE_STEP = 16 * MIB  # A quoted limit is a multiple of this.
_CAUSES_NAMED = 3
# A refusal gives a need's advice only if the need is at least this share of the quoted limit.
_ADVISED_SHARE = 0.05


class Need(NamedTuple):
    """Memory for one purpose.

    Attributes:
        name: The purpose, in the words that a refusal shows to the user.
        size: The bytes.
        per_thread: Whether each thread needs that much for itself.
        advice: How the user can make it smaller, as in "lower max_bin".
    """

    name: str
    size: int
    per_thread: bool = False
    advice: str = ""

    def on(self, threads: int) -> int:
        """Return the bytes when the job runs on that many threads."""
        return self.size * threads if self.per_thread else self.size


def total_bytes(needs: Iterable[Need], threads: int = 1) -> int:
    """Add up needs that are held at the same time."""
    return sum(need.on(threads) for need in needs)


def largest_step(steps: Iterable[list[Need]], threads: int = 1) -> list[Need]:
    """Return the step that takes most, of steps that follow one another."""
    return max(steps, key=lambda step: total_bytes(step, threads), default=[])


class MemoryLimit(NamedTuple):
    """The user's limit, and what it means for this process.

    Attributes:
        size: The bytes that the user allowed.
        ceiling: The resident size that the process must stay under. In Python the limit is for
            what a call adds, so this is higher by what the process held before.
        leeway: Added to a quoted limit before it is rounded down, since a process's size differs a
            little from run to run.
    """

    size: int
    ceiling: int
    leeway: int = 24 * MIB

    def make_room(self, needed: int) -> None:
        """Have the allocators hand back what they hoard, if `needed` bytes would not fit."""
        if resident_memory() + needed > self.ceiling:
            release_memory()


class MemoryBudget:
    """One job's account: the limit, less what the process holds, less named reservations.

    The process is measured when the budget is made, so make it when no other job is at work.
    `job` is the subject of a refusal, such as "Training".
    """

    def __init__(self, limit: MemoryLimit, job: str) -> None:
        self._limit = limit
        self.job = job
        self._in_use = memory_in_use()
        self._reserved: list[Need] = []

    @property
    def spare(self) -> int:
        """The bytes that are neither in use nor reserved. It is negative if there are too few."""
        return self._limit.ceiling - self._in_use - total_bytes(self._reserved)

    @property
    def committed(self) -> int:
        """The part of the user's limit that is in use or reserved."""
        return self._limit.size - self.spare

    def fits(self, needs: Iterable[Need], threads: int = 1) -> bool:
        """Return whether `needs` fit beside what is reserved."""
        return total_bytes(needs, threads) <= self.spare

    def check(
        self,
        needs: Sequence[Need],
        threads: int = 1,
        at_most: Sequence[Need] = (),
        job: str | None = None,
    ) -> None:
        """Refuse the job unless `needs` fit beside what is reserved.

        Args:
            needs: What the job is known to need.
            threads: The threads that it runs on.
            at_most: What it may come to need on one thread, if some sizes are not known yet. The
                refusal quotes a limit that holds this, so that the user is not refused twice.
            job: The subject of the refusal, if it is not the budget's own job.

        Raises:
            MemoryLimitError: They do not fit.
        """
        if not self.fits(needs, threads):
            raise self._refusal(_on(needs, threads), at_most, job or self.job)

    def reserve(self, needs: Iterable[Need], threads: int = 1) -> None:
        """Set memory aside for `needs`, whether or not they fit."""
        self._reserved += _on(needs, threads)

    def require(self, needs: Sequence[Need], most_threads: int = 1) -> int:
        """Reserve `needs` for as many threads as fit, and return that number.

        Raises:
            MemoryLimitError: They do not fit on one thread.
        """
        self.check(needs)
        self.reserve(needs)
        return 1 + self.take_copies([need for need in needs if need.per_thread], most_threads - 1)

    def take(self, name: str, wanted: int, share: float = 1.0) -> int:
        """Reserve `wanted` bytes, or `share` of the spare ones if that is less. Return how many."""
        size = max(0, min(wanted, int(self.spare * share)))
        self._reserved.append(Need(name, size))
        return size

    def take_copies(self, needs: Sequence[Need], most: int) -> int:
        """Reserve `needs` up to `most` times, as for more threads. Return how many fit."""
        copies = max(0, min(most, self.spare // max(1, total_bytes(needs))))
        self._reserved += [need._replace(size=need.size * copies) for need in needs]
        return copies

    def release_all(self) -> None:
        """Cancel every reservation, so that the memory can be divided again."""
        self._reserved = []

    def measure(self, reclaimable: int = 0) -> None:
        """Measure the process again. It holds `reclaimable` bytes that it can drop at any time."""
        self._in_use = memory_in_use() - reclaimable

    def _refusal(
        self, needs: Sequence[Need], at_most: Sequence[Need], job: str
    ) -> MemoryLimitError:
        """Return the error that quotes a limit for `needs`, and names their largest parts."""
        worst = largest_step([list(needs), list(at_most)])
        enough = self._limit_for(worst)
        least = self._limit_for(needs)
        in_use = Need(
            "what the process already holds", self.committed - total_bytes(self._reserved)
        )
        causes = _by_size([in_use, *self._reserved, *worst])

        named = [f"{cause.name} ({format_size(cause.size)})" for cause in causes[:_CAUSES_NAMED]]
        remedies = ["Raise the limit"]
        remedies += [c.advice for c in causes if c.advice and c.size >= _ADVISED_SHARE * enough]
        sentences = [
            f"{job} needs a memory limit of {format_size(enough)}, "
            f"but the limit is {format_size(self._limit.size)}.",
            f"The largest parts are {_in_words(named)}.",
            f"{', or '.join(dict.fromkeys(remedies))}.",
        ]
        if least < enough:
            sentences.append(
                f"The figure allows for sizes that are not known yet, and {format_size(least)} "
                "may do."
            )
        return MemoryLimitError(" ".join(sentences), enough)

    def _limit_for(self, needs: Iterable[Need]) -> int:
        exact = self.committed + total_bytes(needs)
        return (exact + self._limit.leeway) // _QUOTE_STEP * _QUOTE_STEP


def _on(needs: Iterable[Need], threads: int) -> list[Need]:
    """Restate `needs` as the totals for that many threads."""
    return [need._replace(size=need.on(threads), per_thread=False) for need in needs]


def _by_size(needs: Iterable[Need]) -> list[Need]:
    """Add up the needs that have the same name, and return those that are not empty, by size."""
    by_name: dict[str, Need] = {}
    for need in needs:
        earlier = by_name.get(need.name, need._replace(size=0))
        by_name[need.name] = earlier._replace(size=earlier.size + need.size)
    used = [need for need in by_name.values() if need.size > 0]
    return sorted(used, key=lambda need: need.size, reverse=True)


def _in_words(items: list[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
