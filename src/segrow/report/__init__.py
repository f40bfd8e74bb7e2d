"""Results to look at: overlays, tables and pages."""
