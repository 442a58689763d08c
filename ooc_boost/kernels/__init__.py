"""The numba kernels: the compiled inner loops of training and prediction.

Kernels are serial, release the GIL and do not check bounds. Their Python callers validate the
inputs, allocate the outputs and run them on threads. Most write their results into an argument.

A block is up to 65,536 consecutive rows, and a tile is one block of a group of columns. Matrices
are stored by column, as (columns, rows). `_u` casts an index to uint64, which spares it numba's
check for negative indices.
"""

from ooc_storage.runtime.budget import Need
from ooc_storage.sizes import MIB

# What compiling a job's kernels leaves in the process, as measured for the jobs that have most.
# Loading them from the cache takes about a quarter, but no job can know that it will find them.
TRAINING_COMPILER = Need("compiling the kernels", 144 * MIB)
PREDICTION_COMPILER = TRAINING_COMPILER._replace(size=32 * MIB)
# A few of training's kernels are first called, and so compiled, in later rounds.
LATE_COMPILER = TRAINING_COMPILER._replace(size=24 * MIB)
