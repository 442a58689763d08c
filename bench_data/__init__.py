"""Seeded tables, the demo, and the benchmark that runs ooc-boost beside its peers."""
