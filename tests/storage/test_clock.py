"""Compiling is no part of a task's rate."""

import gc
import time

from ooc_boost.cli.display import start_display
from ooc_storage.runtime import clock
from ooc_storage.runtime.jit import kernel


def test_a_task_shows_compiling_apart(monkeypatch, capsys, cli):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    with start_display(quiet=False).task("Sorting", 100, "rows") as task:
        now[0] += 1
        clock.pause()
        now[0] += 7
        clock.resume()
        now[0] += 1
        task.advance(100)
    assert "100 rows, 50.00/s, 2.0 s and 7.0 s of compiling" in capsys.readouterr().err


def test_the_clock_stops_while_a_kernel_compiles():
    def double(number):
        return 2 * number

    double.__module__ = "ooc_boost.kernels"  # Only our own kernels stop it.
    compiled = kernel(double)
    compiled._cache.load_overload = compiled._cache.save_overload = lambda *_: None
    paused = time.perf_counter() - clock.working_time()
    assert compiled(2) == 4
    assert time.perf_counter() - clock.working_time() > paused + 0.001
    assert gc.isenabled()
