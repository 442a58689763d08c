"""Finding splits by scanning every value of every column in sorted order."""
