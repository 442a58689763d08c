"""Growing a round's trees: the grower, its constraints, and a splitter for each tree method."""
