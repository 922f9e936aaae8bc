"""Verifies that the chat tokenizer gives the token ids of the model's own Jinja template."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf

from schemas.formats.manifest import Manifest
from schemas.messages import ASSISTANT, SYSTEM, USER, Message, format_prompt, format_system_prompt
from schemas.text import delimiter_inference
from schemas.text.base_tokenizer import Tokenizer
from schemas.text.conversation import MAX_HISTORY
from schemas.text.jinja_template import JinjaTemplate, UnsupportedTemplateError
from schemas.text.vocabulary import Vocabulary

# Their first and last characters are of each class that could merge with a delimiter.
_TEXTS = ("Why not?", '"Tea"  & <b>café</b>', "12 is\n\n  a Number:\n3", "'s", "- yes", "it's OK.", "Go on")
_UNLIMITED = 1 << 14
UNLIMITED_MANIFEST = Manifest(
    unit="subword",
    glimpse_length=0,
    max_prompt_tokens=_UNLIMITED,
    max_response_tokens=0,
    context_length=_UNLIMITED,
    history=MAX_HISTORY,
    vocabulary_size=0,
    vocabulary_hash="",
    language="any",
    counts={},
    fingerprint="",
)
_QUOTED_TOKEN_COUNT = 6


def check_template(
    template: JinjaTemplate,
    vocabulary: Vocabulary,
    tokenizer: Tokenizer,
    encode_renderings: Callable[[Sequence[str]], list[list[int]]],
) -> None:
    """Raises UnsupportedTemplateError at any difference. `encode_renderings` also parses special tokens."""
    config = vocabulary.byte_level
    assert config
    conversations = [*_list_conversations(template, vocabulary)]
    prompts, systems = (
        tf.constant([*map(format_, conversations)]) for format_ in (format_prompt, format_system_prompt)
    )
    actual_rows = tokenizer.encode_and_truncate(prompts, UNLIMITED_MANIFEST, systems).ids.to_list()
    expected_rows = encode_renderings([*map(template.render, conversations)])
    for messages, prompt_ids, expected_ids in zip(conversations, actual_rows, expected_rows, strict=True):
        if (actual_ids := [*prompt_ids, config.start_id]) != expected_ids:
            index = [*itertools.starmap(operator.eq, itertools.zip_longest(actual_ids, expected_ids))].index(False)
            expected, actual = (_quote_tokens(ids[index:], vocabulary) for ids in (expected_ids, actual_ids))
            raise UnsupportedTemplateError(
                f"for the roles {', '.join(message.role for message in messages)} it gives {expected} at token "
                f"{index}, where fixed delimiters give {actual}"
            )


def _list_conversations(template: JinjaTemplate, vocabulary: Vocabulary) -> Iterator[list[Message]]:
    config = vocabulary.byte_level
    assert config
    turns = [Message(ASSISTANT if index % 2 else USER, text) for index, text in enumerate(_TEXTS)]
    for turn_count in range(1, len(turns) + 1, 2):
        yield turns[:turn_count]
        yield [Message(SYSTEM, _TEXTS[turn_count // 2]), *turns[:turn_count]]
    for keywords in delimiter_inference.combine_keywords(config.delimiters.system_keywords)[1:]:
        for system in (keywords, f"{keywords}\nBe brief.", f"Be brief. {keywords}"):
            yield [Message(SYSTEM, system), *turns[:3]]
    if added_token := next(itertools.chain(*config.added_tokens or ()), ""):
        yield [Message(role, added_token) for role in (SYSTEM, USER, ASSISTANT, USER)]
    special_tokens = vocabulary.get_special_token_ids()
    for keyword in template.find_keywords():
        if not any(token in keyword for token in special_tokens):  # Those are text in a message, by design.
            text = f"Before.{keyword}\n\n After."
            yield [Message(role, text) for role in (SYSTEM, USER, ASSISTANT, USER, ASSISTANT, USER)]


def _quote_tokens(ids: Sequence[int], vocabulary: Vocabulary) -> str:
    texts = dict(enumerate(token.decode(errors="replace") for token in vocabulary.get_token_bytes()))
    texts |= {token_id: token for token, token_id in vocabulary.get_special_token_ids().items()}
    return repr([texts[token_id] for token_id in ids[:_QUOTED_TOKEN_COUNT]])
