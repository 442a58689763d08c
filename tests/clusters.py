"""What the tests of clusters share."""

import json

import pytest

import ooc_boost as ob
from ooc_storage.runtime.tuning import TUNING_VARIABLE

BLOCK = 1024
ROWS = 9 * BLOCK  # Of the `source` and `store` fixtures.
REAL_BLOCK = 1 << 16


def store_in_small_blocks(source, path, **options):
    """For a fixture that outlasts a test, and so cannot use `tune`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(TUNING_VARIABLE, json.dumps({"block_size": BLOCK}))
        return ob.build_store(source, path, **options)


def running(client):
    """The addresses of the workers that are not paused, in the order of their ranks."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    return sorted(address for address, worker in workers.items() if worker["status"] == "running")
