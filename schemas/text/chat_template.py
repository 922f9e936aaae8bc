"""Builds the Jinja chat template of an export, which renders messages as the tokenizer did in training.

It uses only the Jinja features that llama.cpp also implements.
"""

import json
import re
from typing import Any

from schemas.text.conversation import TURN_SEPARATOR
from schemas.text.vocabulary import ChatDelimiters

_TURN_MACRO = """
{%- macro render_turn(role, text) -%}
    {{- delimiters[role][0] ~ text | trim | replace(turn_separator, ' ') ~ delimiters[role][1] -}}
{%- endmacro -%}
"""
# As in `trainer.inference.chat_messages`, the system and developer messages form one system prompt.
_COLLECT_SYSTEM_PROMPT = r"""
{%- macro get_text(message) -%}
    {%- if message['content'] is string -%}
        {{- message['content'] -}}
    {%- elif message['content'] -%}
        {%- if message['content'] | rejectattr('type', 'equalto', 'text') | list -%}
            {{- raise_exception('this model supports only text messages') -}}
        {%- endif -%}
        {{- message['content'] | map(attribute='text') | join('\n') -}}
    {%- endif -%}
{%- endmacro -%}
{%- set state = namespace(system='', turn='', variant=0) -%}
{%- for message in messages if message['role'] in ['system', 'developer'] and get_text(message) | trim -%}
    {%- set state.system = state.system ~ '\n\n' ~ get_text(message) -%}
{%- endfor -%}
{%- set state.system = (state.system or default_system) | trim | replace(turn_separator, ' ') -%}
{%- for keyword in system_keywords if keyword['text'] in state.system -%}
    {%- set state.variant = state.variant + keyword['mask'] -%}
    {%- set state.system = (state.system | replace(keyword['text'], '')).rstrip() -%}
{%- endfor -%}
{%- set delimiters = variants[state.variant] -%}
"""
# Consecutive messages of one role are merged. A final assistant message is rendered as a generated response.
_RENDER_MESSAGES = r"""
{{- delimiters['beginning'] -}}
{%- if not state.system -%}
    {{- delimiters['default_system'] -}}
{%- elif system_keywords -%}
    {{- delimiters['system'][0] ~ state.system ~ delimiters['system'][1] -}}
{%- else -%}
    {{- render_turn('system', state.system) -}}
{%- endif -%}
{%- for message in messages if message['role'] not in ['system', 'developer'] -%}
    {%- if message['role'] not in ['user', 'assistant'] -%}
        {{- raise_exception('this model does not support the role ' ~ message['role']) -}}
    {%- endif -%}
    {%- set state.turn = state.turn ~ '\n\n' ~ get_text(message) -%}
    {%- if loop.last or loop.nextitem['role'] != message['role'] -%}
        {%- set role = 'response' if loop.last and message['role'] == 'assistant' else message['role'] -%}
        {%- if role == 'assistant' and reasoning_end and reasoning_end in state.turn -%}
            {%- set answer = (state.turn | trim | replace(turn_separator, ' ')).split(reasoning_end)[-1] -%}
            {{- delimiters[role][0] ~ answer.lstrip(reasoning_padding) ~ delimiters[role][1] -}}
        {%- else -%}
            {{- render_turn(role, state.turn) -}}
        {%- endif -%}
        {%- set state.turn = '' -%}
    {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}
    {{- delimiters['response'][0] -}}
{%- endif -%}
"""


def build_template(delimiters: ChatDelimiters[str], system: str, turn_macro: str = _TURN_MACRO) -> str:
    """Returns the template's source. `system` is the default system prompt, which overrides that of `delimiters`.

    `turn_macro` defines `render_turn(role, text)`, which applies the tokenizer's normalization and adds the delimiters.
    """
    variables = {
        "variants": [*map(_describe_variant, delimiters.all_variants)],
        "system_keywords": [{"text": text, "mask": 2**bit} for bit, text in enumerate(delimiters.system_keywords)],
        "reasoning_end": delimiters.reasoning_end,
        "reasoning_padding": delimiters.reasoning_padding,
        "default_system": system,
        "turn_separator": TURN_SEPARATOR,
    }
    assignments = "\n".join(f"{{%- set {name} = {_format_literal(value)} -%}}" for name, value in variables.items())
    return assignments + _COLLECT_SYSTEM_PROMPT + turn_macro + _RENDER_MESSAGES


def _describe_variant(delimiters: ChatDelimiters[str]) -> dict[str, Any]:
    prefix, suffix = delimiters.system
    return {
        "beginning": delimiters.bos,
        "default_system": delimiters.default_system or "",
        "system": (prefix + delimiters.system_text_prefix, delimiters.system_text_suffix + suffix),
        "user": delimiters.user,
        "assistant": delimiters.assistant,
        "response": (delimiters.get_generation_prompt(), delimiters.response_end or delimiters.assistant[1]),
    }


def _format_literal(value: object) -> str:
    r"""JSON is also a Jinja literal, but llama.cpp has no \u escape, so control characters are written unescaped."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub(r"\\(?:u(....)|.)", lambda match: chr(int(match[1], 16)) if match[1] else match[0], text)
