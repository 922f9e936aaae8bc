"""Formats output directories as text, for `pipelines.show`."""
