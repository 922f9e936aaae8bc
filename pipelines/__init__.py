"""Apache Beam jobs that convert raw dumps to prompt-response pairs, and pairs to training shards."""

from pipelines.api import describe, fetch_reddit, make_shards, mine, write_messages, write_preferences
from schemas.support.errors import UserError

__all__ = ["UserError", "describe", "fetch_reddit", "make_shards", "mine", "write_messages", "write_preferences"]
