"""Collects threads from Reddit's API and saves them in the format of the dumps."""
