"""The scores that training and evaluation report."""
