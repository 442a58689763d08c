"""Finding the best split of every open node of a level."""
