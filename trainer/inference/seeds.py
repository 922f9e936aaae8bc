"""Assigns seeds to prompts, in the same way for the API, chat, the server, evaluation and studies."""

import collections
import numbers
import secrets

from schemas.support.errors import UserError
from schemas.text.conversation import get_last_turn

MAX_SEED = 2**62


class SeedGenerator:
    """The first occurrence of a prompt gets `base_seed`. Each repetition gets the next seed, and so a new response."""

    def __init__(self, base_seed: int | None) -> None:
        if base_seed is not None and not (isinstance(base_seed, numbers.Integral) and 0 <= base_seed <= MAX_SEED):
            raise UserError(f"--seed must be from 0 to {MAX_SEED}, not {base_seed!r}")
        self._base_seed = secrets.randbits(32) if base_seed is None else int(base_seed)
        self._prompt_counts = collections.Counter[tuple[str, str]]()

    def generate_seed(self, conversation: str, system_prompt: str = "") -> int:
        key = system_prompt, get_last_turn(conversation)
        self._prompt_counts[key] += 1
        return self._base_seed + self._prompt_counts[key] - 1
