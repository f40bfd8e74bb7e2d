"""Predictions, and the folder form in which they are written and read back."""
