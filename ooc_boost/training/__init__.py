"""The boosting loop, the grower and the memory plan."""
