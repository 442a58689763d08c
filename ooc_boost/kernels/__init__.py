"""The numba kernels: the compiled inner loops of training and prediction.

Kernels are serial, release the GIL and do not check bounds. Their Python callers validate the
inputs, allocate the outputs and run them on threads. Most write their results into an argument.

A block is up to 65,536 consecutive rows, and a tile is one block of a group of columns. Matrices
are stored by column, as (columns, rows). `_u` casts an index to uint64, which spares it numba's
check for negative indices.
"""

from ooc_storage.runtime.budget import Need
from ooc_storage.runtime.jit import has_compiled
from ooc_storage.sizes import MIB

# What compiling a job's kernels leaves in the process, as measured for the jobs that have most.
# Loading them from the cache takes about a quarter, but no job can know that it will find them.
_TRAINING_BYTES = 144 * MIB
# A few of training's kernels are first called, and so compiled, in later rounds.
_LATE_BYTES = 48 * MIB
PREDICTION_COMPILER = Need("compiling the kernels", 32 * MIB)
_FIRST_KERNEL_BYTES = 24 * MIB  # The part of each of those that a process's first kernel takes.


def training_compiler() -> Need:
    """Return what compiling all of training's kernels may still add to this process."""
    return _still_to_come(_TRAINING_BYTES)


def late_compiler() -> Need:
    """Return what compiling a few more kernels may add to this process."""
    return _still_to_come(_LATE_BYTES)


def _still_to_come(size: int) -> Need:
    return PREDICTION_COMPILER._replace(size=size - _FIRST_KERNEL_BYTES if has_compiled() else size)
