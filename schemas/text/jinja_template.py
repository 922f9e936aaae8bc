"""Reads a model's Jinja chat template, and renders it as transformers' `apply_chat_template` does."""

import contextlib
import datetime
import functools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import NoReturn, override

import jinja2.ext
import jinja2.parser
import jinja2.sandbox
import msgspec
from jinja2 import nodes

from schemas.messages import Message
from schemas.support.errors import to_single_line
from schemas.text.hub import MissingFileError, ModelRepository, NotCachedError
from schemas.text.tokenizer_files import TokenizerConfig

_BASE_MODEL_TEMPLATE = (
    "{{ bos_token if bos_token != eos_token }}"
    "{% for message in messages %}{{ message.role | capitalize }}:\n{{ message.content + eos_token }}{% endfor %}"
    "{{ 'Assistant:\n' if add_generation_prompt }}"
)
_TEMPLATE_VARIABLES = {"tools": None, "documents": None, "enable_thinking": False, "thinking": False}


class UnsupportedTemplateError(Exception):
    """The message completes the sentence "the chat template cannot be reproduced, because ..."."""


class _GenerationTag(jinja2.ext.Extension):
    """Renders the body of `{% generation %}`, which marks the assistant's text for a loss mask."""

    tags = {"generation"}  # noqa: RUF012

    @override
    def parse(self, parser: jinja2.parser.Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class JinjaTemplate:
    """Renders in a sandbox, with thinking off. The current time is read once, so that all renderings agree."""

    def __init__(self, source: str, named_tokens: Mapping[str, str]) -> None:
        self.named_tokens = named_tokens
        self.rendered_date = ""  # in ISO format, once a rendering has contained the current date
        self._now = datetime.datetime.now()
        self._formatted_dates: set[str] = set()
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
        )
        environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
        environment.globals |= {"raise_exception": _raise_exception, "strftime_now": self._format_date}
        with _convert_template_errors():
            self._syntax_tree = environment.parse(source)
            self._template = environment.from_string(source, {**named_tokens, **_TEMPLATE_VARIABLES})

    def render(self, messages: Iterable[Message], add_generation_prompt: bool = True) -> str:
        with _convert_template_errors():
            text = self._template.render(
                messages=msgspec.to_builtins([*messages]), add_generation_prompt=add_generation_prompt
            )
        if any(date in text for date in self._formatted_dates):
            self.rendered_date = self._now.date().isoformat()
        return text

    def find_keywords(self) -> list[str]:
        """Returns the strings that the template searches for, and so might treat specially in a message."""
        operands = map(_get_search_operand, self._syntax_tree.find_all((nodes.Compare, nodes.Call, nodes.Filter)))
        literals = (operand.value for operand in operands if isinstance(operand, nodes.Const))
        return [*dict.fromkeys(literal for literal in literals if isinstance(literal, str) and literal.strip())]

    def _format_date(self, date_format: str) -> str:
        self._formatted_dates.add(date := self._now.strftime(date_format))
        return date


def read_template(repository: ModelRepository, config: TokenizerConfig) -> JinjaTemplate:
    """Selects the template as transformers does. A base model, which has none, gets `User:` and `Assistant:`."""
    try:
        templates = {"default": repository.fetch_file("chat_template.jinja").read_text("utf-8-sig", "replace")}
    except MissingFileError as error:
        if isinstance(error, NotCachedError) and not config.get_templates():
            raise  # It may be a chat model whose only template is that file.
        templates = config.get_templates() or {"default": _BASE_MODEL_TEMPLATE}
    if "default" not in templates:
        raise UnsupportedTemplateError(f"none of its versions ({', '.join(templates)}) is named default")
    return JinjaTemplate(templates["default"], config.get_named_tokens())


def _get_search_operand(node: nodes.Node) -> nodes.Node | None:
    """Returns the `x` of `x in text`, `text.split(x)`, `text.replace(x, y)` or `text | replace(x, y)`."""
    match node:
        case (
            nodes.Compare(expr=operand, ops=[nodes.Operand(op="in" | "notin")])
            | nodes.Call(node=nodes.Getattr(attr="split" | "replace"), args=[operand, *_])
            | nodes.Filter(name="replace", args=[operand, *_])
        ):
            return operand
    return None


@contextlib.contextmanager
def _convert_template_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A template is a program, and can raise any exception.
        raise UnsupportedTemplateError(f"it raises {type(error).__name__} ({to_single_line(error)})") from None


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
