"""Fitting the encoders on the training rows, and giving those rows their features."""
