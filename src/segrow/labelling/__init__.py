"""Making masks from clicks and boxes: `outline`, and the labelling page with its server."""
