"""The training loop, and the steps and model folders around it."""
