"""A model's features, and the values that a store holds for them."""
