"""Samples, data sets and the readers of their formats."""
