"""The implementation of `pipelines.preferences`, which turns the votes on sibling responses into preference data."""

# Why a pair's response is in no preference. Each is counted under the first that applies.
DROP_REASONS = (
    "unscored",
    "undated",
    "beyond_top_responses",
    "duplicate",
    "self_reply",
    "user_response",
    "only_response",
    "same_score",
    "earlier_response_won",
    "max_per_prompt",
)
