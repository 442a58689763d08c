"""Internal settings, with which the tests reach every path and the benchmark turns features off.

They are no part of the public interface. The environment holds them, as a JSON object, so that
they reach a command's process too.
"""

import functools
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass

from ..arrays import MAX_BLOCK_ROWS

TUNING_VARIABLE = "OOC_BOOST_TUNING"


@dataclass(frozen=True)
class Tuning:
    """Every default is the product's own.

    Attributes:
        block_size: The input rows in each block of a new store. The store records it, and sizes
            that are meant to fit the processor's cache follow it.
        compresses: Whether a chunk is compressed where that pays.
        pack_bytes: The size from which a file of a store takes no more parts. A killed build loses
            the files that were open, and a sync writes again those that it drops rows from.
        prefetches: Whether training reads ahead.
        resident_shares: The most of each kind of data that training keeps resident. Each time that
            the memory is divided, the next share applies.
        working_bytes: The most memory for histograms, and for merging sorted columns.
        copies_samples: Whether `hist` may grow a sampled round on a copy of its rows.
        skips_zeros: Whether the search of a sparse feature visits only its stored entries.
        gather_rows: How many rows `exact` looks up at a time. It is read on import.
        worker_wait_seconds: How long a job waits for a cluster that has no workers. An adaptive
            one may take minutes to start a machine.
    """

    block_size: int = MAX_BLOCK_ROWS
    compresses: bool = True
    pack_bytes: int = 64 << 20
    prefetches: bool = True
    resident_shares: Sequence[float] = (1.0,)
    working_bytes: int = 1 << 62
    copies_samples: bool = True
    skips_zeros: bool = True
    gather_rows: int = 256
    worker_wait_seconds: float = 600


def tuning() -> Tuning:
    """Return the settings that are in force."""
    return _parse(os.environ.get(TUNING_VARIABLE, "{}"))


@functools.cache
def _parse(text: str) -> Tuning:
    return Tuning(**json.loads(text))
