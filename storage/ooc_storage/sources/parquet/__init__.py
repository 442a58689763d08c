"""Parquet files as a source: their footers, their pages and their rows."""
