"""Prompt files, with one prompt per line. The two built-in files are model-written."""

import re
from collections.abc import Sequence
from importlib import resources

from schemas.support.errors import UserError
from schemas.text.decoding import decode_unicode


def load_context_free_prompts() -> list[str]:
    """Returns 200 context-free prompts: the default random prompts, and the prompts of the `shao` study protocol."""
    return _load_built_in("context_free.txt")


def load_questions() -> list[str]:
    """Returns the 50 questions of the `henderson` study protocol."""
    return _load_built_in("questions.txt")


def resolve_random_prompts(language: str, user_prompts: Sequence[str] | None) -> Sequence[str]:
    """Returns a model's random prompts: `user_prompts`, or the built-in ones if `language` allows English."""
    if user_prompts is None and language not in ("en", "any"):
        raise UserError(
            f"the built-in random prompts are English, and this model's language is {language}: "
            "give --random_prompts FILE, with a few dozen prompts in that language, one per line"
        )
    return load_context_free_prompts() if user_prompts is None else user_prompts


def parse_prompts(data: bytes, path: str) -> list[str]:
    """Returns the non-blank lines of `data`. `path` is used in error messages."""
    # str.splitlines would also split at U+001E, which separates the turns of a conversation.
    return [line.strip() for line in re.split(r"[\r\n]", decode_unicode(data, path)) if line.strip()]


def _load_built_in(file_name: str) -> list[str]:
    return parse_prompts(resources.files(__name__).joinpath(file_name).read_bytes(), file_name)
