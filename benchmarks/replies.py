"""Compares models and decoders on questions whose answer is in the prompt, and blind on everyday prompts.

    python -m benchmarks.replies generate runs/replies --models base=smollm2-360m tuned=runs/job
    python -m benchmarks.replies sheet runs/replies
    python -m benchmarks.replies table runs/replies

`generate` caches the replies of each model, decoder and prompt set, so runs can be added one at a time. `sheet` writes
sheet.txt. Give it to each reader, who must not see the other files, and save the labels as labels/READER.txt. `table`
reports the sensibleness and specificity average (SSA) of Adiwardana et al. 2020 for each reader.

The prompts in benchmarks/prompts are model-written. Tune only with `--split dev`, in a directory of its own.
"""

import argparse
import gc
import hashlib
import json
import sys
import textwrap
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

import trainer
from schemas.support import cli
from schemas.support.errors import UserError
from trainer.decoding.methods import DEFAULT_METHOD
from trainer.evaluation.text import contains_any
from trainer.inference.settings import add_model_flags

if TYPE_CHECKING:
    from trainer.inference.model import Model

PROMPT_SETS = ("facts", "everyday")
DECODERS = {"greedy": "greedy", "min_p": "sample,temperature=0.7,min_p=0.1", "default": DEFAULT_METHOD}
_PROMPT_DIRECTORY = Path(__file__).with_name("prompts")
_SHEET_HEADER = """\
Label the REPLY of each of the {item_count} items below. It is an assistant's reply to the user's last turn.

sensible: it makes sense as the next thing said. It is not confusing, illogical, wrong or out of context, and it does
    not parrot or loop.
specific: it is sensible, and particular to this context. It could not answer dozens of other prompts just as well.
parrots_or_loops: it only restates the user's words and adds nothing, or it repeats its own phrases without progress.

Write one line for each item: its id, then 0 or 1 for each label in that order, as in "0a1b2c3d 1 0 0"."""


class Prompt(msgspec.Struct, frozen=True, omit_defaults=True):
    turns: list[str]  # The last one is the user's.
    system: str = ""
    expected: list[str] = []  # A correct reply contains one of these.


class Run(msgspec.Struct, frozen=True):
    """The cached replies of one model and decoder to one prompt set."""

    model_name: str
    decoder_name: str
    prompt_set: str
    settings: dict[str, Any]
    prompts: list[Prompt]
    replies: list[str] = []

    def get_path(self, directory: Path) -> Path:
        return directory / "replies" / f"{self.model_name}.{self.decoder_name}.{self.prompt_set}.json"

    def is_cached(self, directory: Path) -> bool:
        path = self.get_path(directory)
        cached_run = path.exists() and msgspec.json.decode(path.read_bytes(), type=Run)
        return cached_run and (cached_run.settings, cached_run.prompts) == (self.settings, self.prompts)

    def format_items(self) -> list[tuple[str, str]]:
        """Returns each reply's (id, text) on the sheet. The id hashes the text, so labels cannot be misaligned."""
        texts = map(_format_item, self.prompts, self.replies)
        return [(hashlib.sha256(text.encode()).hexdigest()[:8], text) for text in texts]


class Labels(NamedTuple):
    sensible: bool
    specific: bool
    parrots_or_loops: bool


def generate_replies(
    directory: Path,
    models: Sequence[str],
    decoders: Sequence[str],
    prompt_sets: Sequence[str],
    split: str,
    limit: int | None,
    system: str,
    seed: int,
    overwrite: bool,
    **load_settings: Any,
) -> None:
    options_by_decoder = dict(map(parse_decoder, decoders))
    prompts_by_set = {name: read_prompts(name, split)[:limit] for name in prompt_sets}
    for argument in models:
        model_name, _, source = argument.rpartition("=")
        settings = {"model": source, "system": system, "seed": seed, "load_settings": load_settings}
        runs = [
            Run(model_name or Path(source).name, decoder_name, set_name, settings | {"options": options}, prompts)
            for decoder_name, options in options_by_decoder.items()
            for set_name, prompts in prompts_by_set.items()
        ]
        if pending_runs := [run for run in runs if overwrite or not run.is_cached(directory)]:
            _execute_runs(trainer.load(source, **load_settings), pending_runs, directory)
            gc.collect()  # A model has reference cycles, and two may not fit in memory.
    print_table(directory)


def write_sheet(directory: Path) -> None:
    """Sorting by hash shuffles the items. Identical replies to one prompt become one item."""
    items = {item for run in _read_runs(directory) if run.prompt_set == "everyday" for item in run.format_items()}
    blocks = [f"# {item_id}\n{text}" for item_id, text in sorted(items)]
    (path := directory / "sheet.txt").write_text(
        "\n\n".join([_SHEET_HEADER.format(item_count=len(items)), *blocks]) + "\n", "utf-8"
    )
    (directory / "labels").mkdir(exist_ok=True)
    print(f"Wrote {len(items)} items to {path}")


def print_table(directory: Path) -> None:
    """Prints Markdown. A cell is a dash if its replies or any of its labels are missing."""
    labels_by_reader = {path.stem: _read_labels(path) for path in sorted(directory.glob("labels/*.txt"))}
    rows: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for run in _read_runs(directory):
        cells = _score_facts(run) if run.prompt_set == "facts" else _score_everyday_replies(run, labels_by_reader)
        rows[run.model_name, run.decoder_name] |= cells
    columns = ["Gives the fact", *(f"SSA, {reader}" for reader in labels_by_reader)]
    columns += ["Sensible", "Specific", "Parrots or loops"] * bool(labels_by_reader) + ["Mean characters"]
    lines = [["Model", "Decoder", *columns], ["---", "---", *["--:"] * len(columns)]]
    lines += [[*names, *(cells.get(column, "–") for column in columns)] for names, cells in rows.items()]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines))


def _execute_runs(model: "Model", runs: Sequence[Run], directory: Path) -> None:
    for run in runs:
        start_time = time.process_time()
        conversations, system_prompts = [], []
        for prompt in run.prompts:
            system, (first_turn, *later_turns) = prompt.system or run.settings["system"], prompt.turns
            if not model.supports_system_prompt:  # The answer can be in the system prompt.
                system, first_turn = "", f"{system} {first_turn}".strip()
            conversations.append([first_turn, *later_turns])
            system_prompts.append(system)
        replies = model.reply(
            conversations, system=system_prompts, seed=run.settings["seed"], **run.settings["options"]
        )
        (path := run.get_path(directory)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.format(msgspec.json.encode(msgspec.structs.replace(run, replies=replies))))
        print(f"Wrote {path} in {time.process_time() - start_time:.0f} CPU seconds", file=sys.stderr, flush=True)


def _score_facts(run: Run) -> dict[str, str]:
    matches = map(contains_any, run.replies, (prompt.expected for prompt in run.prompts))
    return {"Gives the fact": f"{mean(matches):.0%}"}


def _score_everyday_replies(run: Run, labels_by_reader: dict[str, dict[str, Labels]]) -> dict[str, str]:
    cells, pooled_labels = {"Mean characters": f"{mean(map(len, run.replies)):.0f}"}, []
    item_ids = [item_id for item_id, _ in run.format_items()]
    for reader, labels_by_id in labels_by_reader.items():
        if missing_ids := sorted(set(item_ids) - labels_by_id.keys()):
            print(f"warning: {reader} lacks {len(missing_ids)} labels, such as {missing_ids[0]}", file=sys.stderr)
            continue
        labels = [labels_by_id[item_id] for item_id in item_ids]
        cells[f"SSA, {reader}"] = f"{mean(item.sensible + item.specific for item in labels) / 2:.0%}"
        pooled_labels += labels
    for field in Labels._fields if pooled_labels else ():
        cells[field.replace("_", " ").capitalize()] = f"{mean(getattr(item, field) for item in pooled_labels):.0%}"
    return cells


def _format_item(prompt: Prompt, reply: str) -> str:
    lines = [f"{('USER', 'ASSISTANT')[index % 2]}: {turn}" for index, turn in enumerate(prompt.turns)]
    return "\n".join([*lines, f"REPLY: {textwrap.indent(reply, '    ').strip()}"])


def parse_decoder(argument: str) -> tuple[str, dict[str, Any]]:
    """Returns the decoder's name and its options for `Model.reply`."""
    name, _, definition = argument.partition("=")
    if not (definition := definition or DECODERS.get(name, "")):
        raise UserError(f"unknown decoder {name!r}: pass one of {', '.join(DECODERS)}, or NAME=METHOD,FIELD=VALUE")
    method, *assignments = definition.split(",")
    fields = (assignment.split("=") for assignment in assignments)
    return name, {"method": method} | {field: json.loads(value) for field, value in fields}


def read_prompts(prompt_set: str, split: str) -> list[Prompt]:
    return msgspec.json.Decoder(Prompt).decode_lines((_PROMPT_DIRECTORY / f"{prompt_set}_{split}.jsonl").read_bytes())


def _read_runs(directory: Path) -> list[Run]:
    runs = [msgspec.json.decode(path.read_bytes(), type=Run) for path in sorted(directory.glob("replies/*.json"))]
    if not runs:
        raise UserError(f"{directory} has no replies: run the command generate first")
    prompts_by_set = {run.prompt_set: run.prompts for run in runs}
    if any(run.prompts != prompts_by_set[run.prompt_set] for run in runs):
        raise UserError(f"the runs in {directory} have different prompts: use one --split and --limit per directory")
    return runs


def _read_labels(path: Path) -> dict[str, Labels]:
    """Enforces the definitions: a reply that parrots is not sensible, and only a sensible one is specific."""
    labels = {}
    for line in filter(str.strip, path.read_text().splitlines()):
        item_id, *values = line.split()
        if len(values) != len(Labels._fields) or not set(values) <= {"0", "1"}:
            raise UserError(f"{path} has the line {line!r}: expected an id and three values of 0 or 1")
        sensible, specific, parrots_or_loops = (value == "1" for value in values)
        sensible = sensible and not parrots_or_loops
        labels[item_id] = Labels(sensible, sensible and specific, parrots_or_loops)
    return labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    subparsers = parser.add_subparsers(required=True)
    handlers: dict[str, Callable[..., None]] = {
        "generate": generate_replies,
        "sheet": write_sheet,
        "table": print_table,
    }
    for name, handler in handlers.items():
        subparsers.add_parser(name).set_defaults(handler=handler)
        subparsers.choices[name].add_argument("directory", type=Path)
    add_argument = subparsers.choices["generate"].add_argument
    add_argument("--models", nargs="+", required=True, metavar="[NAME=]MODEL", help="anything that trainer.load opens")
    add_argument(
        "--decoders",
        nargs="+",
        default=list(DECODERS),
        metavar="DECODER",
        help=f"any of {', '.join(DECODERS)}, or NAME=METHOD,FIELD=VALUE,... (default: the first three)",
    )
    add_argument("--prompt_sets", nargs="+", choices=PROMPT_SETS, default=PROMPT_SETS)
    add_argument("--split", choices=("test", "dev"), default="test")
    add_argument("--limit", type=int, metavar="N", help="use only the first N prompts of each set")
    add_argument("--system", default="", metavar="TEXT", help="the system prompt for the prompts that have none")
    add_argument("--seed", type=int, default=1, metavar="N")
    add_argument("--overwrite", action="store_true", help="ignore cached replies, as after a change to a decoder")
    add_model_flags(subparsers.choices["generate"])
    flags = vars(parser.parse_args())
    flags.pop("handler")(**flags)


if __name__ == "__main__":
    cli.run_command(main)
