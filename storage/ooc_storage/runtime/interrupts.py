"""Ctrl-C at a safe moment.

Python raises `KeyboardInterrupt` between any two steps. Inside its own locks and queues, that can
leave one held or a thread unwoken, and cleaning up then hangs. Inside a finalizer, or a callback
from the compiler, Python only prints the error, and the job would run on.
"""

import _thread
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# The modules in which an interrupt is put off.
_FRAGILE = (
    "threading",
    "concurrent.futures",
    "contextlib",
    "logging",
    "llvmlite",
    "numba.core.compiler_lock",
    __name__,
)
# Their functions that may block for long, and that clean up if they are interrupted.
# Others can seem to block while they wait for the GIL, just after they have taken a lock.
_WAITS = ("wait", "join", "_wait_for_tstate_lock", "emit", "flush")
_RETRY_SECONDS = 0.01


class _Handler:
    """A signal handler that raises `KeyboardInterrupt`, but not inside a fragile module."""

    def __init__(self) -> None:
        self._last_wait: tuple[FrameType, int] | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if frame is not None and _is_fragile(frame):
            # A wait that has not moved since the last try is blocked, and is safe to leave.
            previous = self._last_wait
            self._last_wait = (frame, frame.f_lasti)
            if previous != self._last_wait or frame.f_code.co_name not in _WAITS:
                _send_again(number)
                return
        self._last_wait = None
        raise KeyboardInterrupt


def _is_fragile(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return any(f"{module}.".startswith(f"{fragile}.") for fragile in _FRAGILE)


@contextmanager
def careful_interrupts() -> Iterator[None]:
    """During the block, put Ctrl-C off until it is safe to raise `KeyboardInterrupt`.

    This does nothing off the main thread, or if the program has its own handler.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    is_ours = is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    earlier_hook = sys.unraisablehook
    try:
        if is_ours:
            _handle(signal.SIGINT)
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            sys.unraisablehook = earlier_hook


def interrupt_on_terminate() -> None:
    """Make SIGTERM raise `KeyboardInterrupt`, for the rest of the process's life."""
    _handle(signal.SIGTERM)


def _handle(number: int) -> None:
    """Install a `_Handler` for the signal, and send the signal again if Python swallows one."""
    earlier_hook = sys.unraisablehook

    def on_unraisable(lost: "sys.UnraisableHookArgs") -> None:
        if lost.exc_type is KeyboardInterrupt:
            _send_again(number)
        else:
            earlier_hook(lost)

    sys.unraisablehook = on_unraisable
    signal.signal(number, _Handler())


def _send_again(number: int) -> None:
    """Send the signal to the main thread after a moment."""
    main = threading.main_thread().ident or 0

    def send() -> None:
        time.sleep(_RETRY_SECONDS)
        signal.pthread_kill(main, number)

    # `_thread` is used because `threading` may be what was interrupted.
    _thread.start_new_thread(send, ())
