"""Reads Stack Exchange data dumps: archives contain XML tables, whose rows are grouped into threads."""
