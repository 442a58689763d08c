"""Keeping blocks in memory within an allowance: prefetching, residency and spilling."""
