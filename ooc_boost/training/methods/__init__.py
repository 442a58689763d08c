"""The tree methods. Each says what it prepares, what memory it takes, and how it finds splits."""
