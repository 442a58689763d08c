"""From what the user gives to train on, a store or any source, to the stores of a run."""
