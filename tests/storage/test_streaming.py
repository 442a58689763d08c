import queue
import subprocess
import sys
import threading

import numpy as np
import pytest

from ooc_storage.buffers.prefetch import Prefetcher
from ooc_storage.buffers.residency import Allowance, Resident
from ooc_storage.buffers.spill import SpillArrays
from ooc_storage.format.parts import ReadMeter
from ooc_storage.runtime.thread_pool import ThreadPool


class Disk:
    """Tells the test what the reader thread fetches, and when."""

    def __init__(self):
        self.ahead = queue.Queue()

    def fetch(self, key):
        if threading.current_thread().name == "ooc-reader":
            self.ahead.put(key)
        if key == "bad":
            raise OSError("unreadable")
        return key * 2

    def next_fetched(self, count):
        return [self.ahead.get(timeout=30) for _ in range(count)]


def test_the_reader_stays_within_its_bytes_and_runs_on_into_the_next_pass():
    disk = Disk()
    with Prefetcher(disk.fetch, lambda key: 10, max_bytes=25) as reader:
        reader.schedule(range(4))
        assert disk.next_fetched(2) == [0, 1]
        for key, then_fetched in zip(range(4), [2, 3, 0, 1], strict=True):
            assert disk.ahead.empty()
            assert reader.get(key) == key * 2
            assert disk.next_fetched(1) == [then_fetched]
        reader.schedule(range(4))
        assert reader.get(0) == 0
        assert disk.next_fetched(1) == [2]  # What it had read ahead was not read again.
    assert disk.ahead.empty()


def test_the_reader_rests_while_reads_are_quick_and_wakes_when_they_are_not():
    disk, slow = Disk(), range(500, 1000)
    with Prefetcher(disk.fetch, lambda key: 1, 4, lambda key: key not in slow) as reader:
        reader.schedule(range(1000))
        assert [reader.get(key) for key in range(slow.start)] == list(range(0, 1000, 2))
        assert max(disk.ahead.queue, default=0) < 100
        disk.ahead.queue.clear()
        for key in slow[:8]:
            reader.get(key)
        assert disk.next_fetched(1)[0] in slow


def test_a_readers_error_reaches_the_consumer_at_its_key():
    disk = Disk()
    with Prefetcher(disk.fetch, len, max_bytes=99) as reader:
        reader.schedule(["a", "bad", "c"])
        assert disk.next_fetched(3) == ["a", "bad", "c"]
        assert reader.get("a") == "aa"
        with pytest.raises(OSError, match="unreadable"):
            reader.get("bad")


def test_leaving_in_the_middle_of_a_pass_stops_the_reader():
    with Prefetcher(Disk().fetch, lambda key: 1, max_bytes=3) as reader:
        reader.schedule(range(1000))
        reader.get(0)
        assert "ooc-reader" in [thread.name for thread in threading.enumerate()]
    assert "ooc-reader" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("max_bytes", [0, 5, 1000])
def test_any_order_of_requests_from_any_threads_is_served(max_bytes):
    random = np.random.default_rng(max_bytes)
    with Prefetcher(Disk().fetch, lambda key: key % 7, max_bytes) as reader, ThreadPool(3) as pool:
        for _ in range(20):
            reader.schedule(random.permutation(50)[:30].tolist())
            keys = random.integers(0, 50, 100).tolist()
            assert pool.map(reader.get, keys) == [2 * key for key in keys]


def test_a_failing_item_stops_the_other_workers():
    done, failed = [], threading.Event()

    def work(item):
        if item == 0:
            failed.set()
            raise KeyError(item)
        failed.wait()
        done.append(np.sort(np.random.default_rng(item).random(20_000)))

    with ThreadPool(3) as pool, pytest.raises(KeyError):
        pool.map(work, range(5_000))
    assert len(done) < 4_999


@pytest.mark.parametrize("granted", [0, 105, 500, 1000])
def test_pinned_items_fit_their_allowance_and_are_spread_out(granted):
    allowance = Allowance(1000)
    resident = Resident(np.full(100, 10), allowance)
    assert all(resident.offer(key, "item") for key in range(100))
    allowance.grant(granted)
    kept = np.array([resident.offer(key, "item") for key in range(100)])
    assert allowance.held == 10 * kept.sum() == granted // 10 * 10
    assert np.ptp(kept.reshape(4, 25).sum(axis=1)) <= 3


@pytest.mark.parametrize("resident_bytes", [0, 100, 10**6])
def test_spilled_arrays_keep_their_contents(resident_bytes, tmp_path):
    shapes = [(2, rows) for rows in (5, 0, 9, 1, 7)]
    allowance = Allowance(resident_bytes)
    with SpillArrays(shapes, np.int32, allowance, tmp_path, ReadMeter()) as arrays:
        for index in range(5):
            array = arrays.blank(index)
            array[:] = index
            arrays.save(index, array)
        for step, granted in enumerate([50, 10**6, 0, 0]):
            allowance.grant(granted)
            for index, shape in enumerate(shapes):
                array = arrays.load(index)
                np.testing.assert_array_equal(array, np.full(shape, index + step))
                array += 1
                arrays.save(index, array)
    assert not list(tmp_path.iterdir())


PIN_THEN_HALVE = """
import sys, numpy as np, psutil
from ooc_storage.format.parts import ReadMeter
from ooc_storage.buffers.residency import Allowance
from ooc_storage.buffers.spill import SpillArrays
allowance = Allowance()
arrays = SpillArrays([(1 << 17,)] * 800, "u1", allowance, sys.argv[1], ReadMeter())
np.ones(1 << 22, "u1")  # Once this is freed, malloc puts smaller arrays on its heap.
for granted in (800 << 17, 400 << 17):
    allowance.grant(granted)
    for index in range(800):
        array = arrays.blank(index)
        array[:] = 1
        arrays.save(index, array)
    print(psutil.Process().memory_info().rss)
"""


def test_unpinned_arrays_leave_no_holes_in_the_heap(tmp_path):
    sizes = subprocess.check_output([sys.executable, "-c", PIN_THEN_HALVE, tmp_path])
    whole, halved = map(int, sizes.split())
    assert whole - halved > 0.9 * (400 << 17)
