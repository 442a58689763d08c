"""A clock that stops while kernels compile, so that a first run's rates are those of its work."""

import time

# The seconds spent compiling, and when any compilation that is under way began. They are one tuple
# so that a reader on another thread sees both at once.
_paused: tuple[float, float | None] = (0.0, None)


def working_time() -> float:
    """Return `time.perf_counter()`, less all the time that this process has spent compiling."""
    seconds, since = _paused
    return (time.perf_counter() if since is None else since) - seconds


def pause() -> None:
    """Stop the clock."""
    global _paused
    _paused = (_paused[0], time.perf_counter())


def resume() -> None:
    """Let the clock go on from where it stopped."""
    global _paused
    _paused = (time.perf_counter() - working_time(), None)
