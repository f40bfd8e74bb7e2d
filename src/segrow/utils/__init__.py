"""Files, locks, progress, settings and errors: what knows nothing of segmentation."""
