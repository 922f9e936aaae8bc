"""The implementation of `pipelines.messages`, which writes pairs as chat messages for other trainers."""

DROP_REASONS = ("self_reply", "user_response")
