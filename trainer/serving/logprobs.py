"""Formats the log-probabilities of a response's tokens as the `logprobs` of OpenAI's API."""

import bisect
import itertools
from typing import Any

from trainer.serving.servable import Row

_MIN_LOG_PROBABILITY = -9999.0  # OpenAI's substitute for negative infinity, which JSON lacks


def count_sent_tokens(row: Row, sent_text: str) -> int:
    """Counts the tokens that start within `sent_text`, the prefix of the response that precedes a stop sequence."""
    tokens, withheld = row["token_bytes"], row["response"][len(sent_text) :].encode()
    if not withheld:
        return len(tokens)
    # Offsets are taken from the end, because detokenization may strip a response's leading and trailing whitespace.
    token_text = b"".join(tokens)
    end = token_text.rfind(withheld) if withheld in token_text else len(token_text) - len(withheld)
    return bisect.bisect_left([0, *itertools.accumulate(map(len, tokens))], end)


def build_logprobs(row: Row, start: int, end: int) -> dict[str, Any]:
    """Describes the tokens from index `start` to `end`. A token that is part of a character is escaped."""
    content = [
        {
            "token": token.decode(errors="backslashreplace"),
            "logprob": max(log_probability, _MIN_LOG_PROBABILITY),
            "bytes": list(token),
            "top_logprobs": [],
        }
        for token, log_probability in zip(
            row["token_bytes"][start:end], row["token_log_probabilities"][start:end], strict=True
        )
    ]
    return {"content": content, "refusal": None}
