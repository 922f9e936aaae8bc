"""Reduces a Jinja chat template to delimiters, since a TensorFlow graph cannot run Jinja.

The template renders messages whose content is a sentinel, and the text between the sentinels is the delimiters.
`schemas.text.template_check` then verifies the result on other conversations.
"""

import copy
import re
from collections.abc import Collection, Sequence

from schemas.messages import ASSISTANT, SYSTEM, USER, Message
from schemas.text.byte_level_bpe import build_token_pattern
from schemas.text.jinja_template import JinjaTemplate, UnsupportedTemplateError
from schemas.text.vocabulary import ChatDelimiters

_SENTINEL = "\ufdd0"  # a Unicode noncharacter, which no template contains
_USER, _ASSISTANT = Message(USER, _SENTINEL), Message(ASSISTANT, _SENTINEL)
_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))  # U+3000 is the last
_MAX_SYSTEM_KEYWORDS = 4  # Each one doubles the number of variants.


def infer_delimiters(template: JinjaTemplate, added_tokens: Collection[str]) -> ChatDelimiters[str]:
    """`added_tokens` are the tokenizer's, special or not. Adjacent text never merges with them."""
    token_pattern = f"(?:{build_token_pattern(filter(str.strip, added_tokens)) or '(?!)'})"
    delimiters, keywords = _infer_variant(template, token_pattern, ""), template.find_keywords()
    system_keywords = tuple(keyword for keyword in keywords if _is_system_keyword(template, keyword))
    if len(system_keywords) > _MAX_SYSTEM_KEYWORDS:
        raise UnsupportedTemplateError(f"it has over {_MAX_SYSTEM_KEYWORDS} keywords for the system message")
    if system_keywords:
        delimiters, *variants = (
            _merge_system_prefix(_infer_variant(template, token_pattern, selected_keywords), token_pattern)
            for selected_keywords in combine_keywords(system_keywords)
        )
        delimiters = copy.replace(delimiters, system_keywords=system_keywords, variants=tuple(variants))
    reasoning_end, reasoning_padding = _find_reasoning_end(template, keywords)
    return copy.replace(delimiters, reasoning_end=reasoning_end, reasoning_padding=reasoning_padding)


def combine_keywords(keywords: Sequence[str]) -> list[str]:
    """Returns the concatenation of each subset of `keywords`, indexed by its bit mask."""
    return [
        "".join(keyword for bit, keyword in enumerate(keywords) if mask >> bit & 1)
        for mask in range(2 ** len(keywords))
    ]


def _infer_variant(template: JinjaTemplate, token_pattern: str, keywords: str) -> ChatDelimiters[str]:
    """Returns the delimiters of a conversation whose system message contains `keywords`."""
    no_system = [Message(SYSTEM, keywords)] if keywords else []
    start, after_user, after_assistant, end = _render_gaps(template, [*no_system, _USER, _ASSISTANT, _USER])
    system_start, after_system, _ = _render_gaps(template, [Message(SYSTEM, _SENTINEL + keywords), _USER])
    # Otherwise a delimiter could merge into one token with the content, or no single token would end a response.
    if not all(
        re.match(token_pattern, gap) and re.search(rf"(\n|{token_pattern})\Z", gap)
        for gap in (after_user, after_assistant, end)
    ):
        raise UnsupportedTemplateError(
            "it lacks a newline or a special token before each message's content, or a special token after it"
        )

    user_prefix = _find_user_prefix(after_assistant, (start, after_system), token_pattern)
    user_suffix = _find_user_suffix(after_user, end, token_pattern)
    last_token = re.match(token_pattern, template.render([*no_system, _USER, _ASSISTANT], False).split(_SENTINEL)[-1])
    generation_prompt = end.removeprefix(user_suffix)
    if generation_prompt.rstrip().endswith("<think>"):
        raise UnsupportedTemplateError("its generation prompt opens <think> even with thinking off")
    bos = template.named_tokens.get("bos_token", "")
    if user_prefix.startswith(bos) or not (start.startswith(bos) and system_start.startswith(bos)):
        bos = ""
    # The system message need not end with a special token. The text before the first one can merge with its content.
    system_end = after_system.removesuffix(user_prefix)
    system_text_suffix = re.split(token_pattern, system_end)[0]
    delimiters = ChatDelimiters(
        bos,
        system=(system_start.removeprefix(bos), system_end.removeprefix(system_text_suffix)),
        user=(user_prefix, user_suffix),
        assistant=(after_user.removeprefix(user_suffix), after_assistant.removesuffix(user_prefix)),
        default_system=start.removeprefix(bos).removesuffix(user_prefix),
        generation_prompt=generation_prompt,
        system_text_suffix=system_text_suffix,
        response_end=last_token[0] if last_token and not after_assistant.startswith(last_token[0]) else "",
    )
    return delimiters if system_start.endswith("\n") else _merge_system_prefix(delimiters, token_pattern)


def _render_gaps(template: JinjaTemplate, messages: Sequence[Message]) -> list[str]:
    """Returns the text before, between and after the sentinels of `messages`."""
    gaps = template.render(messages).split(_SENTINEL)
    if len(gaps) != 1 + sum(_SENTINEL in message.content for message in messages):
        roles = ", ".join(message.role for message in messages)
        raise UnsupportedTemplateError(f"it omits or repeats a message of a conversation with the roles {roles}")
    return gaps


def _find_user_prefix(after_assistant: str, other_gaps: Sequence[str], token_pattern: str) -> str:
    """Returns the longest end of `after_assistant` that follows an added token, and that `other_gaps` also have."""
    for match in re.finditer(rf"{token_pattern}\s*", after_assistant):
        prefix = after_assistant[match.end() :]
        if prefix and all(gap.endswith(prefix) for gap in other_gaps):
            return prefix
    raise UnsupportedTemplateError("it has no fixed prefix for the user's messages")


def _find_user_suffix(after_user: str, end: str, token_pattern: str) -> str:
    """Returns the added token that both gaps start with, or "" if it is the assistant's whole prefix."""
    match = re.match(rf"{token_pattern}\s*+(?=.)", after_user)
    suffix = match[0] if match else ""
    if not end.startswith(suffix) or end == suffix:
        raise UnsupportedTemplateError("it has no generation prompt after the last user message's suffix")
    return suffix


def _merge_system_prefix(delimiters: ChatDelimiters[str], token_pattern: str) -> ChatDelimiters[str]:
    """Moves the text after the system prefix's last added token to `system_text_prefix`.

    That is needed unless the prefix ends with a newline and the content starts with a non-space, which the removal of a
    keyword does not ensure.
    """
    prefix = delimiters.system[0] + delimiters.system_text_prefix
    text = re.split(token_pattern, prefix)[-1]
    return copy.replace(delimiters, system=(prefix.removesuffix(text), delimiters.system[1]), system_text_prefix=text)


def _is_system_keyword(template: JinjaTemplate, keyword: str) -> bool:
    """Returns whether the template removes `keyword` from a system message."""
    return _SENTINEL * 2 in template.render([Message(SYSTEM, _SENTINEL + keyword + _SENTINEL), _USER])


def _find_reasoning_end(template: JinjaTemplate, keywords: Sequence[str]) -> tuple[str, str]:
    """Returns the keyword through which the template removes an earlier assistant message, and the padding after it."""

    def render_earlier_turn(content: str) -> str:
        return template.render([Message(USER, "?"), Message(ASSISTANT, content), Message(USER, "?")])

    for keyword in keywords:
        if (expected := render_earlier_turn(_SENTINEL)) == render_earlier_turn(f"Hmm.{keyword}{_SENTINEL}"):
            padding = (char for char in _WHITESPACE if render_earlier_turn(keyword + char + _SENTINEL) == expected)
            return keyword, "".join(padding)
    return "", ""
