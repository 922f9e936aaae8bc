"""The three subcommands of `trainer.study`: prepare, rate and report."""

import copy
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence

from schemas.formats import versioned
from schemas.formats.study import KEY_FILE, Study, System
from schemas.support import paths
from schemas.support.errors import UserError, to_single_line
from schemas.support.paths import PathLike
from schemas.support.terminal import escape_line, sanitize_text
from schemas.text import conversation
from trainer.pages import address, web
from trainer.studies import app, blinding, inputs, ratings, report, results, storage, systems
from trainer.studies.protocols import PROTOCOLS
from trainer.studies.settings import RatingServerConfig, StudyConfig
from trainer.studies.storage import to_local_path

_MAX_PREVIEW_CHARACTERS = 90


def prepare_study(output_dir: PathLike, system_specs: Sequence[Sequence[PathLike]], config: StudyConfig) -> Study:
    output_dir, protocol = to_local_path(output_dir), PROTOCOLS[config.protocol]
    study_systems = [System(*(os.fspath(value) for value in values)) for values in system_specs]
    systems.validate_systems(study_systems)
    key_path = to_local_path(config.key) if config.key else output_dir / KEY_FILE
    storage.check_output_paths(output_dir, key_path)
    prompts = inputs.read_prompts(config.prompts) if config.prompts else protocol.load_default_prompts()
    seed = secrets.randbits(48) if config.seed is None else config.seed
    stored_systems = [
        copy.replace(system, source=paths.to_relative(system.source, output_dir)) for system in study_systems
    ]
    replies = dict(zip(stored_systems, systems.collect_replies(study_systems, prompts, seed), strict=True))
    study, key = blinding.create_blind_study(
        config.protocol, prompts, replies, config.raters or protocol.raters_per_item, seed
    )
    storage.write_study(output_dir, study, key_path, key)
    print("Check that these replies match their prompts:", *_format_preview(prompts, replies), sep="\n")
    print(escape_line(f"Wrote {len(study.items)} items to {output_dir}. Ratings required per item: {study.raters}."))
    print(escape_line(f"Do not share {key_path} with the raters."))
    return study


def _format_preview(prompts: Sequence[str], replies: Mapping[System, Sequence[str]]) -> Iterator[str]:
    """Yields the first, middle and last prompt with their replies. A misaligned file is visible in one of them."""
    for index in sorted({0, len(prompts) // 2, len(prompts) - 1}):
        yield f"  {_truncate_line(conversation.format_for_display(prompts[index]))}"
        yield from (
            f"    {_truncate_line(system.name)}: {_truncate_line(column[index])}" for system, column in replies.items()
        )


def _truncate_line(text: str) -> str:
    line = to_single_line(sanitize_text(text))
    return line if len(line) <= _MAX_PREVIEW_CHARACTERS else line[:_MAX_PREVIEW_CHARACTERS] + "…"


def serve_study(study_dir: PathLike, config: RatingServerConfig) -> None:
    study = storage.read_study(study_dir := to_local_path(study_dir))
    with ratings.RatingStore(study_dir, study) as store, config.listen() as listener:
        print(f"Rating page: {address.get_url(listener)}/")
        print(f"Ratings so far: {len(store.initial_ratings)} of {len(study.items) * study.raters}.")
        print("Press Ctrl-C to stop the server. All submitted ratings are saved.", flush=True)
        web.run_server(app.create_application(study, store, config.host_names), listener)


def write_report(study_dir: PathLike, key_path: PathLike | None, output_dir: PathLike | None) -> results.Results:
    study = storage.read_study(study_dir := to_local_path(study_dir))
    key = storage.read_key(to_local_path(key_path or study_dir / KEY_FILE), study)
    if not (saved_ratings := ratings.read_ratings(study_dir, study)):
        raise UserError(f"{study_dir} has no ratings yet: collect some with trainer.study rate")
    study_results = results.compute_results(study, key, saved_ratings)
    (output_dir := to_local_path(output_dir or study_dir)).mkdir(parents=True, exist_ok=True)
    html_path, json_path = output_dir / "report.html", output_dir / "report.json"
    html_path.write_text(report.render_page(study_results), encoding="utf-8")
    json_path.write_bytes(versioned.encode_json(study_results))
    print(report.format_coverage(study_results), escape_line(f"Wrote {html_path} and {json_path}"), sep="\n")
    return study_results
