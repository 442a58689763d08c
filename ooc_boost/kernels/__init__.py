"""The numba kernels: the compiled inner loops of training and prediction.

Kernels are serial, release the GIL and do not check bounds. Their Python callers validate the
inputs, allocate the outputs and run them on threads. Most write their results into an argument.

A block is up to 65,536 consecutive rows, and a tile is one block of a group of columns. Matrices
are stored by column, as (columns, rows). In identifiers, a `line` is one such column, a `panel` is
a bin matrix, and `listed` entries are those that a sparse column stores. `_u` casts an index to
uint64, which spares it numba's check for negative indices.
"""
