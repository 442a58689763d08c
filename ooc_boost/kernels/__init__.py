"""Compiled loops. Python validates, allocates and decides; these only loop."""
