"""Collects each system's replies to a study's prompts."""

from collections.abc import Mapping, Sequence

from tqdm import tqdm

from schemas.formats.study import System
from schemas.support import tensorflow_import
from schemas.support.errors import UserError, to_single_line
from schemas.support.terminal import print_note
from trainer.decoding.methods import COMPARABLE_METHODS
from trainer.decoding.settings import GenerationConfig
from trainer.inference.settings import LoadOptions
from trainer.studies import inputs

MAX_SYSTEMS = 10  # a side-by-side study of 10 systems has 45 items per prompt


def validate_systems(systems: Sequence[System]) -> None:
    if not 2 <= len(systems) <= MAX_SYSTEMS:
        raise UserError(
            f"a study compares 2 to {MAX_SYSTEMS} systems, not {len(systems)}: pass each with --model or --replies"
        )
    names = [system.name.strip() for system in systems]
    if len(set(names) - {""}) < len(names):
        raise UserError(f"every system needs a unique name as the first value of --model or --replies, not {names}")
    for system in systems:
        if system.method not in (None, *COMPARABLE_METHODS):
            raise UserError(
                f"--model {system.name}: method {system.method!r} is not one of {', '.join(COMPARABLE_METHODS)}"
            )


def collect_replies(systems: Sequence[System], prompts: Sequence[str], seed: int) -> list[list[str]]:
    """Returns replies indexed [system][prompt]. Reads files before decoding, so that an invalid file fails early."""
    names = [system.name for system in systems]
    replies = {
        system: inputs.read_replies(system.source, system.name, prompts, names)
        for system in systems
        if system.method is None
    }
    _check_distinct_replies(replies)
    if methods := {system: system.method for system in systems if system.method is not None}:
        replies |= _decode_replies(methods, prompts, seed)
        _check_distinct_replies(replies)
    return [replies[system] for system in systems]


def _check_distinct_replies(replies: Mapping[System, Sequence[str]]) -> None:
    systems_by_replies: dict[tuple[str, ...], System] = {}
    for system, texts in replies.items():
        if (first := systems_by_replies.setdefault(tuple(map(to_single_line, texts)), system)) is not system:
            hint = "remove one" if system.method else "give each its own file, or a column with its name"
            raise UserError(f"the systems {first.name} and {system.name} have identical replies: {hint}")


def _decode_replies(methods: dict[System, str], prompts: Sequence[str], seed: int) -> dict[System, list[str]]:
    tensorflow_import.import_tensorflow()
    from trainer.inference.model import Model

    sources = dict.fromkeys(system.source for system in methods)
    models = {source: Model.open(source, LoadOptions(), GenerationConfig()) for source in sources}
    for system, method in methods.items():
        models[system.source].check_method_available(method)
    replies = {}
    for system, method in methods.items():
        with tqdm(desc=system.name, total=len(prompts), unit="reply", disable=None) as progress_bar:
            outputs = models[system.source].decode(prompts, method=method, seed=seed, on_progress=progress_bar.update)
        replies[system] = [output["response"] for output in outputs]
        if truncated_count := sum(bool(output["prompt_was_cut"]) for output in outputs):
            print_note(
                f"{system.name} did not read all of {truncated_count:,} of the {len(prompts):,} prompts, "
                "which exceed its limit on turns or tokens; raters see the whole prompts"
            )
    return replies
