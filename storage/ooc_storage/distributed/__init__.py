"""Running jobs on the workers of a Dask cluster, which carries every message.

Only `connecting` can be imported without Dask.
"""
