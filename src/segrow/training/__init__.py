"""A step: its settings, its batches, the one training loop, checkpoints and the review."""
