"""Predictions, and the folder form in which they are written and read back."""

NOTE, PANOPTIC = "predictions.json", "panoptic.json"
PICTURE_FOLDERS = ("masks", "overlays", "panoptic")
