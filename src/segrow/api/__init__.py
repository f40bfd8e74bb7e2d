"""The Python API, of which the command line is a thin layer."""
