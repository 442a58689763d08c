"""Ctrl-C at a safe moment.

Python raises `KeyboardInterrupt` between any two steps. Inside its own locks and queues, that can
leave one held or a thread unwoken, and cleaning up then hangs.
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
_FRAGILE = ("threading", "concurrent.futures", "contextlib", "llvmlite")
_RETRY_SECONDS = 0.01


class _Handler:
    """A signal handler that raises `KeyboardInterrupt`, but not inside a fragile module."""

    def __init__(self) -> None:
        self._last_wait: tuple[FrameType, int] | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if frame is not None and frame.f_globals.get("__name__", "").startswith(_FRAGILE):
            # A step that has not moved since the last try is a wait, which is safe to leave.
            previous = self._last_wait
            self._last_wait = (frame, frame.f_lasti)
            if previous != self._last_wait:
                _send_again(number)
                return
        self._last_wait = None
        raise KeyboardInterrupt


@contextmanager
def careful_interrupts() -> Iterator[None]:
    """During the block, put Ctrl-C off until it is safe to raise `KeyboardInterrupt`.

    This does nothing off the main thread, or if the program has its own handler.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    is_ours = is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    try:
        if is_ours:
            signal.signal(signal.SIGINT, _Handler())
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def interrupt_on_terminate() -> None:
    """Make SIGTERM raise `KeyboardInterrupt`, for the rest of the process's life.

    An interrupt that Python would swallow is sent again.
    """

    def on_unraisable(lost: "sys.UnraisableHookArgs") -> None:
        if lost.exc_type is KeyboardInterrupt:  # In a finalizer, or a callback from the compiler.
            _send_again(signal.SIGTERM)
        else:
            sys.__unraisablehook__(lost)

    signal.signal(signal.SIGTERM, _Handler())
    sys.unraisablehook = on_unraisable


def _send_again(number: int) -> None:
    """Send the signal to the main thread after a moment."""
    main = threading.main_thread().ident or 0

    def send() -> None:
        time.sleep(_RETRY_SECONDS)
        signal.pthread_kill(main, number)

    # `_thread` is used because `threading` may be what was interrupted.
    _thread.start_new_thread(send, ())
