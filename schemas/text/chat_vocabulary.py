"""Converts a decoder-only model's tokenizer and chat template to a vocabulary that TensorFlow ops apply identically.

Glimpse's ids are the four SPECIAL_TOKENS, then the model's regular tokens, then the model's special tokens.
"""

import copy
import functools
import itertools
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import cast

import tensorflow as tf

from schemas.support.errors import UserError
from schemas.text import bpe_merges, delimiter_inference, jinja_template, pretokenizers, template_check
from schemas.text.byte_level_bpe import ByteLevelBpe, build_token_pattern
from schemas.text.chat_tokenizer import ChatTokenizer
from schemas.text.hub import ModelRepository
from schemas.text.special_tokens import FIRST_REGULAR_ID
from schemas.text.tokenizer_files import AddedToken, TokenizerConfig, TokenizerJson
from schemas.text.vocabulary import (
    BYTE_TO_UNICODE,
    SPECIAL_TOKENS,
    AddedTokens,
    ByteLevelConfig,
    ChatDelimiters,
    Vocabulary,
)

_NO_DELIMITER_IDS: ChatDelimiters[tuple[int, ...]] = ChatDelimiters((), ((), ()), ((), ()), ((), ()))


class _UnsupportedTokenizerError(Exception):
    """The message completes the sentence "the tokenizer cannot be reproduced, because ..."."""


def read_vocabulary(repository: ModelRepository) -> Vocabulary:
    """Raises UserError unless the vocabulary gives the token ids of the model's own tokenizer and template."""
    try:
        return _read_vocabulary(repository)
    except (_UnsupportedTokenizerError, jinja_template.UnsupportedTemplateError) as error:
        subject = "tokenizer" if isinstance(error, _UnsupportedTokenizerError) else "chat template"
        raise UserError(
            f"the {subject} of {repository.name} cannot be reproduced exactly, because {error}: use another model"
        ) from None


def _read_vocabulary(repository: ModelRepository) -> Vocabulary:
    tokenizer_config = TokenizerConfig.read(repository)
    template = jinja_template.read_template(repository, tokenizer_config)
    tokenizer_json = TokenizerJson.read(repository)
    added_tokens = {token.content: token for token in tokenizer_json.added_tokens}
    for token_id, token in tokenizer_config.added_tokens_decoder.items():
        added_tokens.setdefault(token.content, copy.replace(token, id=token_id))
    delimiters = delimiter_inference.infer_delimiters(template, added_tokens)
    vocabulary = _convert_tokenizer(tokenizer_json, added_tokens, delimiters)

    assert vocabulary.byte_level
    bpe = ByteLevelBpe(vocabulary)
    encoder = _TemplateEncoder(bpe, vocabulary.get_special_token_ids())
    config = copy.replace(
        vocabulary.byte_level, delimiter_ids=encoder.encode_delimiters(delimiters), template_date=template.rendered_date
    )
    vocabulary = copy.replace(vocabulary, byte_level=config)
    template_check.check_template(template, vocabulary, ChatTokenizer(vocabulary, bpe), encoder.encode_texts)
    return vocabulary


def _convert_tokenizer(
    tokenizer_json: TokenizerJson, added_tokens: Mapping[str, AddedToken], delimiters: ChatDelimiters[str]
) -> Vocabulary:
    """Returns a vocabulary without `delimiter_ids`, since encoding them needs its BPE."""
    split_rules = tokenizer_json.pre_tokenizer.get_split_rules()
    if not (patterns := pretokenizers.find_patterns(split_rules)):
        raise _UnsupportedTokenizerError(f"its pre_tokenizer is {', '.join(split_rules) or 'empty'}")
    eos_token, special_tokens = _find_special_tokens(added_tokens, delimiters)
    ordinary_tokens = [token for token in added_tokens.values() if token.content not in special_tokens]
    for token in added_tokens.values():
        # These options do not matter for a special token that the template never writes.
        is_used = token.content not in special_tokens or token.content in repr(delimiters)
        if is_used and (token.lstrip or token.rstrip or token.single_word):
            raise _UnsupportedTokenizerError(f"its token {token.content!r} sets lstrip, rstrip or single_word")

    bpe = tokenizer_json.model
    bpe_ids = {token: hf_id for token, hf_id in bpe.vocab.items() if token not in special_tokens}
    # Each regular token's byte-mapped text, by the model's id.
    regular_tokens = {hf_id: token for token, hf_id in bpe_ids.items()}
    for token in ordinary_tokens:
        regular_tokens.setdefault(token.id, "".join(BYTE_TO_UNICODE[byte] for byte in token.content.encode()))
    extra_tokens = [token for token in special_tokens if token != eos_token]
    placeholder_id = next(iter(regular_tokens))
    normalizes_to_nfc = bool(tokenizer_json.normalizer and tokenizer_json.normalizer.applies_nfc)
    config = ByteLevelConfig(
        pretokenizer_patterns=patterns,
        ignore_merges=bpe.ignore_merges,
        num_regular_tokens=len(regular_tokens),
        eos_token=eos_token,
        delimiters=delimiters,
        delimiter_ids=_NO_DELIMITER_IDS,
        hf_token_ids=(
            *(placeholder_id, added_tokens[eos_token].id, placeholder_id, placeholder_id),
            *regular_tokens,
            *(added_tokens[token].id for token in extra_tokens),
        ),
        normalizes_to_nfc=normalizes_to_nfc,
        added_tokens=_index_added_tokens(ordinary_tokens, regular_tokens, normalizes_to_nfc),
    )
    return Vocabulary(
        unit="subword",
        tokens=(*SPECIAL_TOKENS, *regular_tokens.values(), *extra_tokens),
        sentencepiece_model=bpe_merges.build_sentencepiece_model([*bpe_ids], bpe.get_merges()),
        byte_level=config,
    )


def _find_special_tokens(
    added_tokens: Mapping[str, AddedToken], delimiters: ChatDelimiters[str]
) -> tuple[str, dict[str, None]]:
    """Returns the token that ends a response, and the ordered set of the tokens that input text must not produce.

    A token that starts or ends a message is special even if it is not marked so, or a message could forge another.
    """
    pattern = re.compile(build_token_pattern(filter(str.strip, added_tokens)))
    response_end = delimiters.response_end or delimiters.assistant[1]
    boundaries = (response_end, *delimiters.assistant, *delimiters.user, *delimiters.system)
    boundary_tokens = [match[0] for match in map(pattern.match, boundaries) if match]
    special_tokens = (text for text, token in added_tokens.items() if token.special or text in boundary_tokens)
    return boundary_tokens[0], dict.fromkeys(special_tokens)


def _index_added_tokens(
    tokens: Sequence[AddedToken], regular_hf_ids: Collection[int], normalizes_to_nfc: bool
) -> AddedTokens | None:
    if not tokens:
        return None
    ids = dict(zip(regular_hf_ids, itertools.count(FIRST_REGULAR_ID)))
    normalize = functools.partial(unicodedata.normalize, "NFC") if normalizes_to_nfc else str
    return AddedTokens(
        raw={token.content: ids[token.id] for token in tokens if not token.normalized},
        normalized={normalize(token.content): ids[token.id] for token in tokens if token.normalized},
    )


class _TemplateEncoder:
    """Tokenizes a template's own text, in which special tokens are parsed."""

    def __init__(self, bpe: ByteLevelBpe, special_ids: Mapping[str, int]) -> None:
        self._bpe, self._special_ids = bpe, special_ids
        self._special_pattern = re.compile(f"({build_token_pattern(special_ids)})")

    def encode_texts(self, texts: Sequence[str]) -> list[list[int]]:
        split_texts = [*map(self._special_pattern.split, texts)]
        parts = [*set().union(*split_texts)]
        ids_by_part = dict(zip(parts, self._bpe.encode(tf.constant(parts)).to_list(), strict=True))
        ids_by_part |= {token: [token_id] for token, token_id in self._special_ids.items()}
        return [[token_id for part in split_text for token_id in ids_by_part[part]] for split_text in split_texts]

    def encode_delimiters(self, delimiters: ChatDelimiters[str]) -> ChatDelimiters[tuple[int, ...]]:
        roles = (delimiters.system, delimiters.user, delimiters.assistant)
        # A prefix is encoded with a letter after it, because GPT-2's pattern splits "\n\n" only before a non-space.
        texts = [delimiters.bos, delimiters.default_system or "", delimiters.get_generation_prompt()]
        texts += [text for prefix, suffix in roles for text in (f"{prefix}a", suffix)]
        bos, default_system, generation_prompt, *role_ids = map(tuple, self.encode_texts(texts))
        system, user, assistant = zip([ids[:-1] for ids in role_ids[::2]], role_ids[1::2], strict=True)
        return copy.replace(
            cast("ChatDelimiters[tuple[int, ...]]", delimiters),  # Every field of the generic type is replaced.
            bos=bos,
            system=system,
            user=user,
            assistant=assistant,
            default_system=default_system,
            generation_prompt=generation_prompt,
            variants=tuple(map(self.encode_delimiters, delimiters.variants)),
        )
