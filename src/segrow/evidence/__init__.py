"""Looking at models and runs, for the report."""
