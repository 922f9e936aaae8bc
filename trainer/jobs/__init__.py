"""The directories that the trainer reads and writes: shards, jobs and checkpoints."""
