"""A chat session on standard input and output."""

import io
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

from schemas.support.errors import to_single_line
from schemas.support.terminal import sanitize_text
from trainer.decoding.methods import DEFAULT_OUTPUT_NAMES, METHODS
from trainer.inference.seeds import SeedGenerator
from trainer.inference.truncation_warning import warn_if_truncated

if TYPE_CHECKING:
    from trainer.inference.model import Model


class ChatSession:
    def __init__(self, model: "Model", method: str | None, seed: int | None, system: str, **overrides: Any) -> None:
        self._model, self._method = model, method or model.default_method
        model.resolve_config(self._method, overrides)  # fails before any input is read
        self._options: dict[str, Any] = overrides | {"method": method, "seed": SeedGenerator(seed), "system": system}

    def run(self, history: Sequence[str], prompts: Sequence[str]) -> None:
        """Responds to `prompts`, or else to standard input. Only an interactive session keeps line breaks."""
        with warnings.catch_warnings():  # Restores `showwarning`, whose default also prints a line of source code.
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            if not prompts and sys.stdin.isatty():
                self._run_interactive(history)
                return
            for batch in [prompts] if prompts else _read_line_batches():
                for outputs in self._decode_prompts(history, batch):
                    print(_format_outputs(outputs, line_break=" "), flush=True)

    def _decode_prompts(self, history: Sequence[str], prompts: Sequence[str]) -> list[dict[str, Any]]:
        outputs = self._model.decode([[*history, prompt] for prompt in prompts], **self._options)
        warn_if_truncated(outputs)
        return outputs

    def _run_interactive(self, history: Sequence[str]) -> None:
        print("Type a prompt. An empty line begins a new conversation, and Ctrl-D ends the chat.")
        try:
            while True:
                if not (prompt := input("> ")).strip():
                    history = []
                    continue
                history = [*history, prompt, self._print_response(history, prompt)]
        except EOFError:
            print()

    def _print_response(self, history: Sequence[str], prompt: str) -> str:
        """Prints and returns the response. It is streamed unless the method has extra outputs to print with it."""
        if METHODS[self._method].output_names != DEFAULT_OUTPUT_NAMES:
            [outputs] = self._decode_prompts(history, [prompt])
            print(_format_outputs(outputs, line_break="\n"))
            return outputs["response"]
        response = ""
        for delta in self._model.stream([*history, prompt], **self._options):
            print(sanitize_text(delta), end="", flush=True)
            response += delta
        print()
        return response


def _read_line_batches() -> Iterator[list[str]]:
    """Yields the complete lines available on standard input, so that a caller can wait for a response to each."""
    buffer = bytearray()
    while chunk := cast(io.BufferedReader, sys.stdin.buffer).read1():
        buffer += chunk
        if b"\n" in chunk:
            *lines, buffer = buffer.split(b"\n")
            yield [line.decode("utf-8-sig", "replace").strip() for line in lines]
    if buffer:
        yield [buffer.decode("utf-8-sig", "replace").strip()]


def _format_outputs(outputs: dict[str, Any], line_break: str) -> str:
    response = sanitize_text(outputs["response"]).replace("\n", line_break)
    lines = [response + (f"\t[{outputs['model']}]" if "model" in outputs else "")]
    for segment, chosen_beam in enumerate(outputs.get("chosen", ())):
        if chosen_beam < 0:
            break
        for beam, text in enumerate(outputs["candidates"][segment]):
            score, log_prob = (
                outputs[name][segment][beam] for name in ("candidate_scores", "candidate_log_probabilities")
            )
            label = f"{segment + 1} {'*' if beam == chosen_beam else ' '}"
            lines.append(f"  {label} score {score:6.2f}  log P {log_prob:7.2f}  {to_single_line(sanitize_text(text))}")
    return "\n".join(lines)
