from contextlib import contextmanager

import pytest

from ooc_boost.store import build_with
from ooc_storage import ColumnOptions, Destination, Mode, Roles
from ooc_storage.runtime.progress import Progress, Task
from ooc_storage.runtime.resources import Resources


class AfterEachTile(Progress, Task):
    def __init__(self, action):
        self.action, self.tiles = action, 0

    @contextmanager
    def task(self, title, total, unit):
        yield self if title == "Building" else Task()

    def advance(self, amount=1, status=""):
        self.tiles += 1
        self.action(self.tiles)


@pytest.fixture
def watched_build():
    """Builds on one thread, and calls a function with the count of tiles as each is written."""

    def build(source, path, after_tile):
        resources = Resources.resolve(threads=1, progress=AfterEachTile(after_tile))
        destination = Destination.resolve(path, Mode.REFUSE, shard_dirs=None)
        columns = ColumnOptions(roles=Roles(label="y"))
        return build_with(source, destination, columns, resources, dry_run=False)

    return build
