"""The losses that training minimises, each with its gradients, link and intercept."""
