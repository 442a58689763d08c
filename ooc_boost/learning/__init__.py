"""What is optimised and what is reported: objectives and metrics."""
