"""The state of each training row: its margins, its gradients, and whether it is sampled."""
