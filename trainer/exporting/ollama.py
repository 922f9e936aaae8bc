"""Builds the Modelfile that imports a GGUF file into Ollama, which needs a Go template instead of the Jinja one."""

import json

from schemas.text.vocabulary import ChatDelimiters
from trainer.exporting.exportable_model import TEMPERATURE, TOP_P


def build_modelfile(gguf_name: str, delimiters: ChatDelimiters[str], system_prompt: str) -> str:
    """`system_prompt` applies to a request without one, and overrides the default of `delimiters`."""
    system_prefix = delimiters.system[0] + delimiters.system_text_prefix
    system_suffix = delimiters.system_text_suffix + delimiters.system[1]
    default_system = system_prefix + system_prompt.strip() + system_suffix if system_prompt.strip() else None
    template = (
        _quote_literal(delimiters.bos)
        + "{{ if .System }}"
        + _wrap_variable(".System", system_prefix, system_suffix)
        + "{{ else }}"
        + _quote_literal(default_system or delimiters.default_system or "")
        + '{{ end }}{{ range .Messages }}{{ if eq .Role "user" }}'
        + _wrap_variable(".Content", *delimiters.user)
        + '{{ else if eq .Role "assistant" }}'
        + _wrap_variable(".Content", *delimiters.assistant)
        + "{{ end }}{{ end }}"
        + _quote_literal(delimiters.get_generation_prompt())
    )
    # Ollama's default repetition penalty also applies to the prompt's tokens, so it would discourage quoting facts.
    parameters = {"temperature": TEMPERATURE, "top_p": TOP_P, "repeat_penalty": 1}
    lines = [f"FROM ./{gguf_name}", f'TEMPLATE """{template}"""']
    return "\n".join([*lines, *(f"PARAMETER {name} {value}" for name, value in parameters.items()), ""])


def _wrap_variable(variable: str, prefix: str, suffix: str) -> str:
    return _quote_literal(prefix) + "{{ " + variable + " }}" + _quote_literal(suffix)


def _quote_literal(text: str) -> str:
    """Returns the template action that prints `text`. A JSON string is also a Go string literal."""
    return "{{ " + json.dumps(text, ensure_ascii=False) + " }}" if text else ""
