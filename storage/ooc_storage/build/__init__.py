"""Turning a source into a store."""
