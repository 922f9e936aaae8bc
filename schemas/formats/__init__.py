"""The versioned metadata files in each command's output directory."""
