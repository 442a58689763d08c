"""Encoders, which turn one of the user's columns into the features that the trees split on.

They are fitted in `training/encoding/`, and saved in the model.
"""
