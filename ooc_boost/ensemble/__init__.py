"""A trained model in memory: its trees, features, objective and label."""
