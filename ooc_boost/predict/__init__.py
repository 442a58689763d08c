"""Applying a model to data: predictions, contributions, metrics and output files."""
