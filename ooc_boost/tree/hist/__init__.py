"""Finding splits in histograms, for `hist` and for `approx` with global proposals."""
