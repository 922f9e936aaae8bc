"""The implementation of `pipelines.glimpse_shards`. `pipeline` connects the stages."""

DROP_REASONS = {
    "duplicate": "the same context and response as another pair",
    "also_in_training": "a validation or test pair that is also a training pair",
    "near_duplicate": "differs from another pair only in case, punctuation or a few words",
    "close_to_training": "a validation or test pair that is a near-duplicate of a training pair",
    "max_response_tokens": "the response is longer than --max_response_tokens",
    "max_characters": "the prompt or response is longer than --max_characters",
    "weight": "removed by downsampling with a weight below 1",
    "empty": "the prompt or response is empty",
}
