"""The `Model` class of the Python API: generation and scoring on text, from a job directory or an export."""
