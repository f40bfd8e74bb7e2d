"""Teach a segmentation model new classes, without the old data and without forgetting."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `--help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
