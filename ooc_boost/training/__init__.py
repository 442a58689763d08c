"""A training run: its configuration, memory plan, boosting loop and checkpoints."""
